package stomp

import (
	"errors"
	"time"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol"
	"github.com/wagglemq/waggle/stomp/frame"
)

type state uint8

const (
	awaitingConnect state = iota
	loggingIn             // the authenticator is at work
	open
	closing // no more frames are read; earlier work finishes, then the last frame goes out
	done
)

// machine is one connection.
type machine struct {
	*adapter
	peer  protocol.Peer
	now   time.Time // of the driver's current call
	state state
	// giveUpAt bounds every state but open.
	giveUpAt time.Time

	decoder frame.Decoder
	headers headers // of the frame being handled
	// backlog is input held back during the login, or while blocked: a frame
	// would pull away the message that is being streamed out.
	backlog    []byte
	blocked    bool
	inputEnded bool

	login            *login
	bytesBeforeLogin int
	connected        []byte // the CONNECTED frame, until it is sent
	conn             *engine.Conn
	maxMessageBytes  int64
	beats            heartBeats
	farewell         farewell

	inbound      *inbound // during a read that holds sends
	upload       *upload
	addresses    map[string]engine.Address
	temporaries  temporaries
	transactions map[string]*transaction
	operations   operations

	subscriptions subscriptions
	batch         *batch    // taken from the engine and not yet written
	download      *download // the message whose frame is half written

	share share
}

// errBlocked asks for the frame to be handled again after the download.
var errBlocked = errors.New("the frame must wait for a download")

func (m *machine) Receive(data []byte, now time.Time) {
	m.now = now
	m.beats.heard(now)
	m.consume(data)
}

func (m *machine) InputEnded(now time.Time) { m.now, m.inputEnded = now, true }

func (m *machine) consume(data []byte) {
	for len(data) > 0 && (m.state == open && !m.blocked || m.state == awaitingConnect) {
		f, rest, err := m.nextFrame(data)
		data = rest
		if f != nil {
			if err = m.handle(f); !f.More {
				m.share.endTurn()
			}
		}
		switch {
		case err == nil:
		case errors.Is(err, errBlocked):
			m.backlog, m.blocked = frame.Append(m.backlog, m.decoder.Version, f), true
		default:
			m.beginClosing(err, m.decoder.Current().Get("receipt"), false)
		}
	}
	if m.state == loggingIn || m.state == open {
		m.backlog = append(m.backlog, data...)
	}
	m.flush()
	m.headers.list = nil
	m.chargeBuffers()
	m.awaitTurn()
}

func (m *machine) nextFrame(data []byte) (*frame.Frame, []byte, error) {
	if m.state == open {
		return m.decoder.Next(data)
	}
	allowed := min(len(data), m.MaxBytesBeforeLogin-m.bytesBeforeLogin)
	if allowed == 0 {
		return nil, nil, engine.Errorf(engine.LimitExceeded, "more than %d bytes came before the end of CONNECT: end it with a blank line and a NUL, or shorten it", m.MaxBytesBeforeLogin)
	}
	f, rest, err := m.decoder.Next(data[:allowed])
	used := allowed - len(rest)
	m.bytesBeforeLogin += used
	return f, data[used:], err
}

func (m *machine) handle(f *frame.Frame) error {
	m.headers.index(f.Headers)
	opens := f.Command == frame.Connect || f.Command == frame.Stomp
	switch {
	case m.state == awaitingConnect && opens:
		return m.connect()
	case m.state == awaitingConnect:
		return invalid("%v came before CONNECT: log in first", f.Command)
	case f.Command == frame.Send:
		return m.send(f)
	case f.More || f.Offset > 0:
		return invalid("%v takes no body", f.Command)
	}
	switch f.Command {
	case frame.Ack, frame.Nack:
		return m.receipted(m.acknowledge(f.Command))
	case frame.Subscribe:
		return m.subscribe()
	case frame.Unsubscribe:
		return m.receipted(m.unsubscribe())
	case frame.Begin:
		return m.receipted(m.begin())
	case frame.Commit:
		return m.commit()
	case frame.Abort:
		return m.receipted(m.abort())
	case frame.Disconnect:
		m.beginClosing(nil, m.headers.raw(hReceipt), true)
		return nil
	case frame.Connect, frame.Stomp:
		return invalid("this connection is logged in already: open another for a second CONNECT")
	}
	return invalid("%v is a frame that only a server sends", f.Command)
}

// flush hands a read's work to the engine. Credit follows, so that a message
// that was put back goes out again before newer ones.
func (m *machine) flush() {
	if m.conn == nil {
		return
	}
	m.conn.Flush()
	if in := m.inbound; in != nil {
		m.operations.flushed(len(in.encoded))
		in.reset()
		m.inbounds.Put(in)
		m.inbound = nil
	}
	m.subscriptions.grantCredit()
}

func (m *machine) Produce(out *protocol.Output, now time.Time) {
	m.now = now
	m.advance()
	if !out.Stalled && m.state != done {
		m.write(out)
	}
	if m.state == open {
		m.checkHeartBeats(out)
	}
	m.chargeBuffers()
}

// advance does what is due and needs no output.
func (m *machine) advance() {
	if m.state == loggingIn && m.login.finished.Load() {
		m.finishLogin()
	}
	if !m.share.retryAt.IsZero() {
		m.awaitTurn()
	}
	m.blocked = m.blocked && m.download != nil
	if m.state == open && !m.blocked && len(m.backlog) > 0 {
		data := m.backlog
		m.backlog = nil
		m.consume(data)
	}
	if m.inputEnded && m.state != loggingIn && !m.blocked {
		m.hangUp()
	}
	if m.conn != nil {
		m.collectProgress()
	}
	if m.state != open && !m.now.Before(m.giveUpAt) {
		m.timeOut()
	}
	if m.state == closing && m.download == nil {
		m.windDown()
	}
}

func (m *machine) write(out *protocol.Output) {
	if m.connected != nil {
		out.Bytes, m.connected = append(out.Bytes, m.connected...), nil
		endFrame(out)
	}
	if m.download == nil || m.continueDownload(out) {
		m.writeReceipts(out)
		if m.state == open && !m.blocked {
			m.writeMessages(out)
		}
	}
	switch {
	case m.state == closing && m.download == nil:
		m.windDown()
		m.writeFarewell(out)
	case m.state == open:
		m.beats.send(out, m.now)
	}
}

// endFrame follows a frame's NUL. Old Net::Stomp waits for a line feed there.
func endFrame(out *protocol.Output) {
	if out.Framed {
		out.Ends = append(out.Ends, len(out.Bytes))
	} else {
		out.Bytes = append(out.Bytes, '\n')
	}
}

func (m *machine) Status() protocol.Status {
	switch m.state {
	case open:
		return protocol.Status{Deadline: earliest(m.beats.deadline(), earliest(m.share.shrinkAt, m.share.retryAt)), Paused: m.paused()}
	case done:
		return protocol.Status{Done: true}
	}
	// A closing connection reads no more, so its client's hang-up cannot cut earlier work short.
	return protocol.Status{Deadline: m.giveUpAt, Paused: m.state != awaitingConnect}
}

func (m *machine) Shutdown(now time.Time) {
	m.now = now
	m.beginClosing(engine.Errorf(engine.Unavailable, "the broker is stopping: connect again later, or to another node"), nil, true)
}

func (m *machine) Close() {
	m.state = done
	m.release()
	m.share.endTurn()
	m.budget.usedBytes.Add(-m.share.bytes)
}

// earliest treats the zero time as never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
