// Package transport carries messages between nodes over mutually authenticated
// TLS, one connection for each direction of a pair. It drops what it cannot
// send: Raft and the links above it send again.
package transport

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/wagglemq/waggle/internal/util/rawsocket"
)

// A node speaks every version from OldestVersion to Version. Two nodes use the
// newest that both speak, so neighbouring releases can be mixed.
const (
	Version       = 1
	OldestVersion = 1
)

const (
	maxQueuedBytes  = 24 << 20
	maxMessageBytes = 1 << 30
	dialTimeout     = 2 * time.Second
	redialWait      = 200 * time.Millisecond
	// quietTimeout ends a connection on which nothing moves; nodes send several times a second.
	quietTimeout = 5 * time.Second
	// recordBytes is the most that a TLS record holds. Small messages are gathered into one.
	recordBytes = 16 << 10
	// A message is read in steps of readStepBytes, so that a large one takes memory only as it arrives.
	readStepBytes = 2 << 20
)

// Options describe one node's end.
type Options struct {
	Listener net.Listener
	Keys     Keys
	Self     uint32
	// Locate returns a node's address, or "" if it is unknown.
	Locate func(node uint32) string
	// Receive must copy what it keeps of the message, and must not block.
	Receive func(from uint32, message []byte)
	Log     *slog.Logger
}

// Network is a running transport.
type Network struct {
	options Options
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu    sync.Mutex
	peers map[uint32]*outbox
}

type outbox struct {
	messages [][]byte
	bytes    int
	signal   chan struct{}
}

// Start serves the listener until Close.
func Start(o Options) *Network {
	n := &Network{options: o, peers: map[uint32]*outbox{}}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.workers.Go(n.accept)
	return n
}

// Close ends all connections.
func (n *Network) Close() {
	n.mu.Lock()
	n.stop()
	n.mu.Unlock()
	_ = n.options.Listener.Close()
	n.workers.Wait()
}

// Send takes over the message, and never blocks.
func (n *Network) Send(to uint32, message []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	out := n.peers[to]
	if n.ctx.Err() != nil || out != nil && out.bytes > maxQueuedBytes {
		return
	} else if out == nil {
		out = &outbox{signal: make(chan struct{}, 1)}
		n.peers[to] = out
		n.workers.Go(func() { n.serveOutbox(to, out) })
	}
	out.messages, out.bytes = append(out.messages, message), out.bytes+len(message)
	select {
	case out.signal <- struct{}{}:
	default:
	}
}

// serveOutbox dials a node and writes its messages, until the connection ends. The next Send starts another.
func (n *Network) serveOutbox(to uint32, out *outbox) {
	conn, err := n.dial(n.options.Locate(to), to)
	if err == nil {
		release := context.AfterFunc(n.ctx, func() { _ = conn.NetConn().Close() })
		n.write(conn, out)
		release()
		_ = conn.NetConn().Close()
	} else {
		select {
		case <-time.After(redialWait):
		case <-n.ctx.Done():
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.peers, to)
}

func (n *Network) write(conn *tls.Conn, out *outbox) {
	socket := conn.NetConn().(*bufferedWrites)
	socket.startBuffering()
	// The other side never writes, so a read ends only when the connection does.
	ended := make(chan struct{})
	n.workers.Go(func() {
		defer close(ended)
		_, _ = conn.Read(make([]byte, 1))
	})
	w := bufio.NewWriterSize(conn, recordBytes)
	var messages [][]byte
	for {
		select {
		case <-out.signal:
		case <-ended:
			return
		}
		n.mu.Lock()
		messages, out.messages, out.bytes = out.messages, messages[:0], 0
		n.mu.Unlock()
		for _, message := range messages {
			_ = conn.SetWriteDeadline(time.Now().Add(quietTimeout + time.Duration(len(message))*time.Microsecond))
			_, _ = w.Write(binary.BigEndian.AppendUint32(w.AvailableBuffer(), uint32(len(message))))
			_, _ = w.Write(message) // the buffer keeps its first error
		}
		clear(messages)
		if w.Flush() != nil || socket.flush() != nil {
			return
		}
	}
}

// Probe reports why a node at the address would not work with this one.
func (n *Network) Probe(address string) error {
	conn, err := n.dial(address, 0)
	if err == nil {
		_ = conn.NetConn().Close()
	}
	return err
}

func (n *Network) dial(address string, want uint32) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(n.ctx, dialTimeout)
	defer cancel()
	raw, err := (&net.Dialer{Control: limitUnacknowledged}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(&bufferedWrites{Conn: rawsocket.Wrap(raw)}, n.options.Keys.tls)
	peer, err := n.greet(conn)
	if err == nil && want != 0 && peer != want {
		err = errors.New("another node has the address now")
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	return conn, nil
}

// ErrVersion is the failure of a handshake with a release that is too far from this one.
var ErrVersion = errors.New("upgrade one release at a time")

// greet exchanges ids and versions.
func (n *Network) greet(conn *tls.Conn) (peer uint32, err error) {
	_ = conn.SetDeadline(time.Now().Add(dialTimeout))
	hello := append(binary.BigEndian.AppendUint32(nil, n.options.Self), OldestVersion, Version)
	if _, err := conn.Write(hello); err != nil {
		return 0, err
	} else if _, err := io.ReadFull(conn, hello); err != nil {
		return 0, err
	} else if oldest, newest := hello[4], hello[5]; oldest > Version || newest < OldestVersion {
		return 0, fmt.Errorf("it speaks cluster versions %d to %d, and this node %d to %d: %w", oldest, newest, OldestVersion, Version, ErrVersion)
	}
	return binary.BigEndian.Uint32(hello), conn.SetDeadline(time.Time{})
}

func (n *Network) accept() {
	for n.ctx.Err() == nil {
		raw, err := n.options.Listener.Accept()
		if err != nil {
			select {
			case <-time.After(redialWait):
			case <-n.ctx.Done():
			}
			continue
		}
		n.workers.Go(func() {
			defer raw.Close()
			defer context.AfterFunc(n.ctx, func() { _ = raw.Close() })()
			socket := &bufferedReads{Conn: rawsocket.Wrap(raw)}
			conn := tls.Server(socket, n.options.Keys.tls)
			if from, err := n.greet(conn); err == nil {
				socket.startBuffering()
				n.read(conn, from)
			} else if errors.Is(err, ErrVersion) || errors.Is(err, ErrWrongSecret) {
				n.options.Log.Warn("refusing a node", "address", raw.RemoteAddr().String(), "reason", err)
			}
		})
	}
}

var messageBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (n *Network) read(conn *tls.Conn, from uint32) {
	r := bufio.NewReaderSize(conn, recordBytes)
	fill := func(p []byte) bool {
		if r.Buffered() < len(p) {
			_ = conn.SetReadDeadline(time.Now().Add(quietTimeout))
		}
		_, err := io.ReadFull(r, p)
		return err == nil
	}
	for head := make([]byte, 4); fill(head); {
		size := int(binary.BigEndian.Uint32(head))
		if size > maxMessageBytes {
			return
		}
		buffer := messageBuffers.Get().(*[]byte)
		message := (*buffer)[:0]
		for len(message) < size {
			start, more := len(message), min(size-len(message), readStepBytes)
			message = slices.Grow(message, more)[:start+more]
			if !fill(message[start:]) {
				return
			}
		}
		n.options.Receive(from, message)
		if cap(message) <= readStepBytes {
			*buffer = message
		}
		messageBuffers.Put(buffer)
	}
}
