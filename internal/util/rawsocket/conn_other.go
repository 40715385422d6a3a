//go:build !unix

package rawsocket

import "net"

// Wrap returns conn itself on these systems.
func Wrap(conn net.Conn) net.Conn { return conn }
