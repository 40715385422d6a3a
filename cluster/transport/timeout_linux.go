package transport

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// limitUnacknowledged ends a connection that a partition has cut. Left alone,
// TCP backs off for minutes, and would stay silent long after the network heals.
func limitUnacknowledged(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(dialTimeout.Milliseconds()))
	})
}
