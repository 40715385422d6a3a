//go:build !linux

package transport

import "syscall"

// limitUnacknowledged has no portable form. Elsewhere the other side's read
// time-out ends a cut connection, once the network carries that news.
func limitUnacknowledged(_, _ string, _ syscall.RawConn) error { return nil }
