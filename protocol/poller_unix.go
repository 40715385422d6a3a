//go:build unix

package protocol

import (
	"errors"
	"syscall"

	"github.com/wagglemq/waggle/internal/util/rawsocket"
)

// poller reads a TCP socket without holding a buffer while it waits, and writes it.
type poller struct {
	stream  *Stream
	conn    *rawsocket.Conn
	attempt func(fd uintptr) bool // bound once, so that a read allocates nothing
	fd      uintptr
	active  bool // inside attempt
	data    []byte
	err     error
}

func (p *poller) attach(s *Stream) {
	if conn, ok := rawsocket.Wrap(s.conn).(*rawsocket.Conn); ok {
		p.stream, p.conn, p.attempt = s, conn, p.tryRead
		s.socket.poller = p
	}
}

func (p *poller) usable() bool { return p.conn != nil }

func (p *poller) read() ([]byte, error) {
	if err := p.conn.WhenReadable(p.attempt); err != nil {
		return nil, err
	}
	data := p.data
	p.data = nil
	return data, p.err
}

// tryRead returns false to be called again when the socket is readable.
func (p *poller) tryRead(fd uintptr) bool {
	into, n := p.stream.takeBuffer(), 0
	p.fd, p.active, p.err = fd, true, nil
	if p.stream.tls == nil {
		n, p.err = p.readNow(into)
	} else {
		for p.err == nil && n < len(into) { // TLS returns one record for each read.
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

// readNow reads without waiting. crypto/tls takes EAGAIN for a temporary error, and
// resumes a partial record on the next call.
func (p *poller) readNow(into []byte) (int, error) { return rawsocket.ReadNow(p.fd, into) }

func (p *poller) write(data []byte) error {
	_, err := p.conn.Write(data)
	return err
}
