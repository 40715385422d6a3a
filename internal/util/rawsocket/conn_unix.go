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
	raw              syscall.RawConn
	reading, writing transfer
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
	c.reading.attempt, c.writing.attempt = c.reading.tryRead, c.writing.tryWrite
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

func (c *Conn) Read(into []byte) (int, error) { return c.reading.run(c.raw.Read, into) }

func (c *Conn) Write(data []byte) (int, error) { return c.writing.run(c.raw.Write, data) }

// transfer is the read or the write in progress. It lives in the connection, so that a call allocates nothing.
type transfer struct {
	attempt func(fd uintptr) bool
	bytes   []byte
	done    int
	err     error
}

// run passes the attempt to wait, which repeats it whenever the socket is ready, until it returns true.
func (t *transfer) run(wait func(attempt func(fd uintptr) bool) error, bytes []byte) (int, error) {
	t.bytes, t.done, t.err = bytes, 0, nil
	waitErr := wait(t.attempt)
	t.bytes = nil
	return t.done, cmp.Or(waitErr, t.err)
}

func (t *transfer) tryRead(fd uintptr) bool {
	t.done, t.err = ReadNow(fd, t.bytes)
	return !errors.Is(t.err, syscall.EAGAIN)
}

func (t *transfer) tryWrite(fd uintptr) bool {
	for t.done < len(t.bytes) && t.err == nil {
		switch n, err := writeCall(int(fd), t.bytes[t.done:]); {
		case err == nil:
			t.done += n
		case errors.Is(err, syscall.EAGAIN):
			return false
		case !errors.Is(err, syscall.EINTR):
			t.err = err
		}
	}
	return true
}
