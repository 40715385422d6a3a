package bridge

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/wagglemq/waggle/protocol/codec"
	"github.com/wagglemq/waggle/protocol/message"
)

// go-amqp decodes each message into Go values and encodes it again, which
// loses types and order, and it ends the link at a value that it does not
// know. So the bytes of messages go around it, in both directions.

const (
	maxFrameBytes = 256 << 10
	idleTimeout   = 30 * time.Second

	flowCode        = 0x13
	transferCode    = 0x14
	dispositionCode = 0x15
)

// arrival is one received message, as it was sent.
type arrival struct {
	data []byte // nil if size is over the limit
	size int64
}

// wire is the connection under go-amqp. It takes the payload out of incoming
// transfers, so go-amqp sees an empty message for each arrival, in the same
// order; that is why a connection has at most one receiving link. Reading
// stops while an arrival waits to be taken, which bounds memory.
type wire struct {
	net.Conn
	input    *bufio.Reader
	limit    int64 // the largest message to keep
	arrivals chan arrival
	// ignoring is closed when nobody takes arrivals any more.
	ignoring chan struct{}
	once     sync.Once

	frame, unread []byte
	partial       arrival
}

func newWire(conn net.Conn, limit int64) *wire {
	return &wire{Conn: conn, input: bufio.NewReaderSize(conn, 64<<10), limit: limit, arrivals: make(chan arrival), ignoring: make(chan struct{})}
}

func (w *wire) ignoreArrivals() { w.once.Do(func() { close(w.ignoring) }) }

func (w *wire) Close() error {
	w.ignoreArrivals()
	return w.Conn.Close()
}

func (w *wire) Read(p []byte) (int, error) {
	for len(w.unread) == 0 {
		if err := w.readFrame(); err != nil {
			return 0, err
		}
	}
	n := copy(p, w.unread)
	w.unread = w.unread[n:]
	return n, nil
}

func (w *wire) readFrame() error {
	header, err := w.input.Peek(8)
	if err != nil {
		return err
	}
	size, offset := int(binary.BigEndian.Uint32(header)), 4*int(header[4])
	if bytes.HasPrefix(header, []byte("AMQP")) {
		size, offset = 8, 8
	}
	if size > maxFrameBytes || offset < 8 || offset > size {
		return fmt.Errorf("the far side sent %q, which is not AMQP 1.0: check the port, and whether it needs amqps://", header)
	}
	if cap(w.frame) < size {
		w.frame = make([]byte, size)
	}
	frame := w.frame[:size]
	if _, err := io.ReadFull(w.input, frame); err != nil {
		return err
	}
	body, payload := codec.Split(frame[offset:])
	descriptor, fields, _ := body.Described()
	switch code, _ := descriptor.Uint(); code {
	case transferCode:
		frame = frame[:size-len(payload)]
		binary.BigEndian.PutUint32(frame, uint32(len(frame)))
		w.collect(fields, payload)
	case flowCode:
		// go-amqp panics at a link's flow that has no credit, and would take the broker along.
		if !fields.Index(4).IsNull() && fields.Index(6).IsNull() {
			return nil
		}
	case dispositionCode:
		// It also walks a range one id at a time, and for ever if that ends at the highest id.
		first, _ := fields.Index(1).Uint()
		if last, ok := fields.Index(2).Uint(); ok && (last-first > 1<<24 || last >= 1<<32-1) {
			return fmt.Errorf("the far side settled the deliveries %d to %d, which were never outstanding together", first, last)
		}
	}
	w.unread = frame
	return nil
}

func (w *wire) collect(transfer codec.Value, payload []byte) {
	if aborted, _ := transfer.Index(9).Bool(); aborted {
		w.partial = arrival{}
		return
	}
	if w.partial.size += int64(len(payload)); w.partial.size > w.limit {
		w.partial.data = nil
	} else {
		w.partial.data = append(w.partial.data, payload...)
	}
	if more, _ := transfer.Index(5).Bool(); more {
		return
	}
	// Once one has been ignored all must be, or a later one would take its place.
	select {
	case <-w.ignoring:
	default:
		select {
		case w.arrivals <- w.partial:
		case <-w.ignoring:
		}
	}
	w.partial = arrival{}
}

// encodeBuffer is the part of go-amqp's internal buffer that verbatim needs.
type encodeBuffer interface {
	Reset()
	Append([]byte)
}

// verbatim is a body value that replaces the whole encoding with a message's
// own bytes. B is go-amqp's buffer type, which can be inferred but not named.
type verbatim[B encodeBuffer] struct{ message *message.Message }

func (v verbatim[B]) Marshal(buffer B) error {
	buffer.Reset()
	buffer.Append(v.message.Data)
	if tail := v.message.Tail; tail != nil {
		_, err := io.Copy(appender[B]{buffer}, io.NewSectionReader(tail, 0, tail.Size()))
		return err
	}
	return nil
}

type appender[B encodeBuffer] struct{ buffer B }

func (a appender[B]) Write(p []byte) (int, error) {
	a.buffer.Append(p)
	return len(p), nil
}

func verbatimFor[B encodeBuffer](_ func(B) error, m *message.Message) verbatim[B] {
	return verbatim[B]{m}
}

// unchanged returns a message that go-amqp sends as exactly the bytes of m.
func unchanged(m *message.Message) *amqp.Message {
	return &amqp.Message{Value: verbatimFor(amqp.Null{}.Marshal, m)}
}
