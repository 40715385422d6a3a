// Package reliability holds the soak test, the measurements under a memory
// limit and the tests of limits and damage, all against the real binary. They
// need the build tag interop; docs/reliability.md describes them.
package reliability
