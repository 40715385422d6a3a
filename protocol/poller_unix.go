//go:build unix

package protocol

import (
	"errors"
	"io"
	"net"
	"syscall"
)

// poller reads a TCP socket without holding a buffer while it waits.
type poller struct {
	stream  *Stream
	raw     syscall.RawConn
	attempt func(fd uintptr) bool // bound once, so that a read allocates nothing
	fd      int
	active  bool // inside attempt
	data    []byte
	err     error
}

func (p *poller) attach(s *Stream) {
	if tcp, ok := s.conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			p.stream, p.raw, p.attempt = s, raw, p.tryRead
			s.socket.poller = p
		}
	}
}

func (p *poller) usable() bool { return p.raw != nil }

func (p *poller) read() ([]byte, error) {
	if err := p.raw.Read(p.attempt); err != nil {
		return nil, err
	}
	data := p.data
	p.data = nil
	return data, p.err
}

// tryRead returns false to be called again when the socket is readable.
func (p *poller) tryRead(fd uintptr) bool {
	into, n := p.stream.borrow(), 0
	p.fd, p.active, p.err = int(fd), true, nil
	if p.stream.tls == nil {
		n, p.err = p.readNow(into)
	} else {
		for p.err == nil && n < len(into) { // TLS gives one record at a time
			var more int
			more, p.err = p.stream.conn.Read(into[n:])
			n += more
		}
	}
	p.active = false
	if errors.Is(p.err, syscall.EAGAIN) {
		p.err = nil
		if n == 0 {
			p.stream.release()
			return false
		}
	}
	p.data = into[:n]
	return true
}

// readNow never waits. crypto/tls takes EAGAIN for a temporary error, and
// resumes a partial record on the next call.
func (p *poller) readNow(into []byte) (int, error) {
	for {
		n, err := syscall.Read(p.fd, into)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}
