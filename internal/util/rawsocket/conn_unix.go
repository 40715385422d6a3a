//go:build unix

package rawsocket

import (
	"cmp"
	"errors"
	"io"
	"net"
	"syscall"
)

// Conn is a TCP connection. One goroutine may read while another writes, but no two may do the same at once.
type Conn struct {
	net.Conn
	raw syscall.RawConn

	attemptWrite func(fd uintptr) bool // bound once, so that a write allocates nothing
	unwritten    []byte
	writeErr     error
}

// Wrap returns a [*Conn] for a TCP connection, and any other connection as it is.
func Wrap(conn net.Conn) net.Conn {
	tcp, isTCP := conn.(*net.TCPConn)
	if !isTCP {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	c := &Conn{Conn: conn, raw: raw}
	c.attemptWrite = c.tryWrite
	return c
}

// WhenReadable calls attempt, and calls it again each time the socket becomes readable, until it returns true.
func (c *Conn) WhenReadable(attempt func(fd uintptr) bool) error { return c.raw.Read(attempt) }

// ReadNow reads without waiting, inside an attempt of [Conn.WhenReadable]. It returns [syscall.EAGAIN] if nothing has come.
func ReadNow(fd uintptr, into []byte) (int, error) {
	for {
		n, err := readCall(int(fd), into)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return 0, err
		case n == 0 && len(into) > 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}

func (c *Conn) Read(into []byte) (n int, err error) {
	waitErr := c.WhenReadable(func(fd uintptr) bool {
		n, err = ReadNow(fd, into)
		return !errors.Is(err, syscall.EAGAIN)
	})
	return n, cmp.Or(waitErr, err)
}

func (c *Conn) Write(data []byte) (int, error) {
	c.unwritten, c.writeErr = data, nil
	waitErr := c.raw.Write(c.attemptWrite)
	n := len(data) - len(c.unwritten)
	c.unwritten = nil
	return n, cmp.Or(waitErr, c.writeErr)
}

// tryWrite returns false to be called again when the socket has room.
func (c *Conn) tryWrite(fd uintptr) bool {
	for len(c.unwritten) > 0 && c.writeErr == nil {
		switch n, err := writeCall(int(fd), c.unwritten); {
		case err == nil:
			c.unwritten = c.unwritten[n:]
		case errors.Is(err, syscall.EAGAIN):
			return false
		case !errors.Is(err, syscall.EINTR):
			c.writeErr = err
		}
	}
	return true
}
