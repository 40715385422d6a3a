// Package chaos tests clusters of real processes: under faults, as they grow and
// shrink, and through their operators' commands. It is not a supported API.
// Run it with `make chaos` and `make interop`.
package chaos
