// Package compat runs real client libraries against the real binary: the
// client matrix, the JMS suite, Spring, the examples and secure logins. It is
// not a supported API.
//
// Its tests need the build tag interop and the libraries that `make interop`
// fetches. docs/compatibility.md says how to run them.
package compat
