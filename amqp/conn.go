package amqp

import (
	"sync/atomic"
	"time"

	"github.com/wagglemq/waggle/amqp/frame"
	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol"
	"github.com/wagglemq/waggle/protocol/codec"
	"github.com/wagglemq/waggle/protocol/message"
)

// phase is what a connection expects next. It only moves forward, except
// that SASL returns to awaitResponse for each round.
type phase uint8

const (
	awaitHeader phase = iota
	awaitInit
	awaitResponse
	awaitSecondHeader // the AMQP header that follows SASL
	awaitOpen
	opened
	closing // input is ignored; the close frame waits for the disk
	ended   // the next Produce says goodbye
	gone
)

// replyBacklogBytes of unsent replies pause reading.
const replyBacklogBytes = 256 << 10

// conn is one connection's machine.
type conn struct {
	*server
	peer  protocol.Peer
	phase phase

	// in holds a frame that straddles reads, or input that waits for a login.
	in []byte
	// out collects frames. During Produce it is the driver's buffer, so that
	// deliveries are copied only once.
	out []byte
	// outLimit is the length at which deliveries stop, during Produce.
	outLimit int

	login      login
	loginReply atomic.Pointer[func()] // what Peer.Go's work leaves for Produce

	sentHeader, sentOpen bool
	farewell             *frame.Error // for the close frame
	peerMaxFrame         int
	peerChannelMax       uint16
	isQpidJMS            bool

	engine *engine.Engine
	client *engine.Conn

	sessions     map[uint32]*session // by the client's channel
	channels     numbers             // ours
	links        int
	unsettled    int
	partialBytes int // held by unfinished incoming messages
	ready        fifo[*session]

	operations       fifo[operation]
	lastOp           engine.Op
	unconfirmedBytes int // the weight of operations
	confirmation     confirmation

	transactions    map[uint64]*transaction
	lastTransaction uint64

	// Scratch space, which keeps the hot path from allocating.
	message   message.Message
	header    []byte
	assembly  []byte
	failures  []engine.Failure
	consumers []*engine.Consumer
	routes    map[string]route

	now                    time.Time
	lastReceived, lastSent time.Time
	heartbeat              time.Duration
	loginBy, closeBy       time.Time
	tidyAt                 time.Time
}

// Receive implements [protocol.Machine].
func (c *conn) Receive(data []byte, now time.Time) {
	c.now, c.lastReceived = now, now
	c.scheduleTidy()
	c.read(data)
}

// read handles the whole frames of c.in and data, and keeps the rest. Messages
// alias both until the flush, so c.in is not written between the two.
func (c *conn) read(data []byte) {
	used := 0
	for used == 0 && len(c.in) > 0 && c.reading() {
		var need int
		if used, need = c.consume(c.in); used > 0 || len(data) == 0 {
			break
		}
		take := min(need-len(c.in), len(data))
		if take <= 0 {
			break
		}
		c.in, data = append(c.in, data[:take]...), data[take:]
	}
	if used == len(c.in) {
		n, _ := c.consume(data)
		data = data[n:]
	}
	if c.client != nil {
		c.client.Flush()
	}
	if c.phase >= closing {
		c.in = nil
		return
	}
	if used > 0 {
		c.in = c.in[:copy(c.in, c.in[used:])]
	}
	c.in = append(c.in, data...)
}

func (c *conn) reading() bool { return c.phase < closing && !c.login.busy }

// consume handles the headers and frames that b holds whole. It returns their
// size, and that of the next one as far as it is known.
func (c *conn) consume(b []byte) (used, need int) {
	for used < len(b) && c.reading() {
		rest := b[used:]
		if c.phase == awaitHeader || c.phase == awaitSecondHeader {
			if !c.onHeader(rest) {
				return used, frame.HeaderSize
			}
			used += frame.HeaderSize
			continue
		}
		f, size, err := frame.Next(rest, uint32(c.Limits.FrameBytes))
		switch {
		case err != nil:
			c.end(frame.Errorf(frame.FramingError, "%v", err))
		case c.phase < opened && c.login.bytes+size > c.Limits.LoginBytes:
			c.end(frame.Errorf(frame.ResourceLimitExceeded, "more than %d bytes came before the connection was open: log in first", c.Limits.LoginBytes))
		case size > len(rest):
			return used, size
		default:
			if c.phase < opened {
				c.login.bytes += size
			}
			c.onFrame(f)
			used += size
		}
	}
	return used, 0
}

func (c *conn) onFrame(f frame.Frame) {
	if c.phase < awaitSecondHeader {
		c.onSASLFrame(f)
		return
	}
	if f.Type != frame.TypeAMQP {
		c.end(frame.Errorf(frame.FramingError, "frame type %d is not allowed here: expected an AMQP frame (type 0)", f.Type))
		return
	}
	if int(f.Channel) >= c.Limits.Sessions {
		c.end(frame.Errorf(frame.FramingError, "channel %d is over the limit of %d sessions on a connection: end some, or open another connection", f.Channel, c.Limits.Sessions))
		return
	}
	if len(f.Body) == 0 {
		return
	}
	code, fields, err := frame.Performative(f.Body)
	if err == nil {
		err = c.onPerformative(f.Channel, code, fields)
	}
	if err != nil {
		c.end(decodeError(code, err))
	}
}

// onPerformative returns only decoding errors; handlers answer all others.
func (c *conn) onPerformative(channel uint16, code frame.Code, fields []byte) error {
	switch {
	case code < frame.CodeOpen || code > frame.CodeClose:
		c.end(frame.Errorf(frame.DecodeError, "%s is not an AMQP performative", code))
	case code == frame.CodeOpen && c.phase == awaitOpen:
		return c.onOpen(fields)
	case code == frame.CodeOpen:
		c.end(frame.Errorf(frame.IllegalState, "the connection is already open"))
	case c.phase == awaitOpen:
		c.end(frame.Errorf(frame.IllegalState, "the first frame must be open, not %s", code))
	case code == frame.CodeClose:
		return c.onClose(fields)
	case code == frame.CodeBegin:
		return c.onBegin(channel, fields)
	default:
		if s := c.sessions[uint32(channel)]; s != nil {
			return s.onPerformative(code, fields)
		}
		c.end(frame.Errorf(frame.IllegalState, "%s came on channel %d, which has no session: send begin first", code, channel))
	}
	return nil
}

// Produce implements [protocol.Machine].
func (c *conn) Produce(out *protocol.Output, now time.Time) {
	c.now = now
	c.resumeLogin()
	c.checkTimeouts()
	if out.Stalled {
		c.whileStalled()
		return
	}
	start, replies := len(out.Bytes), c.out
	c.out = append(out.Bytes, replies...)
	if c.client != nil {
		c.checkEngine()
		c.collect()
		c.outLimit = start + out.Room()
		c.deliver()
		c.client.Flush()
	}
	if c.phase == ended {
		c.sayGoodbye()
	}
	if len(c.out) > start {
		c.lastSent = now
		c.scheduleTidy()
	} else if c.beating() && !now.Before(c.lastSent.Add(c.heartbeat)) {
		c.out, c.lastSent = append(c.out, frame.Heartbeat...), now
	}
	out.Bytes, c.out = c.out, replies[:0]
	c.tidy()
}

// whileStalled frees what a client that does not read has lost the right to.
func (c *conn) whileStalled() {
	c.lastSent = c.now
	if c.client != nil {
		c.checkEngine()
	}
	if c.phase == ended {
		c.sayGoodbye()
	}
	if c.phase == gone && !c.now.Before(c.closeBy) {
		c.out = nil
	}
	c.tidy()
}

func (c *conn) checkEngine() {
	if err := c.client.Err(); err != nil {
		c.end(c.connectionError(err))
	}
}

// Status implements [protocol.Machine].
func (c *conn) Status() protocol.Status {
	return protocol.Status{
		Deadline: c.deadline(),
		Paused:   c.phase < closing && (c.holdingInput() || len(c.out) > replyBacklogBytes),
		Done:     c.phase == gone && len(c.out) == 0,
	}
}

// holdingInput reports whether the broker, not the client, is the one behind.
func (c *conn) holdingInput() bool {
	return c.login.busy || c.unconfirmedBytes > c.Limits.BufferBytes
}

// Shutdown implements [protocol.Machine]. Sends in flight are confirmed first,
// so that a client that fails over does not repeat them.
func (c *conn) Shutdown(now time.Time) {
	c.now = now
	c.stop(c.connectionError(engine.Errorf(engine.Unavailable, "the broker is stopping: connect again later")))
}

// stop closes in order, but does not wait long for the disk.
func (c *conn) stop(reason *frame.Error) {
	if c.phase < opened {
		c.end(reason)
		return
	}
	if c.phase == opened {
		c.closeInOrder(engine.Fail, reason)
		c.client.Flush()
	}
	if c.phase == closing {
		c.closeBy = c.now.Add(closeGrace)
	}
}

// InputEnded implements [protocol.Finisher]: a client that has half-closed
// still hears what became of its sends, and why the connection ends.
func (c *conn) InputEnded(now time.Time) {
	c.now = now
	reason := frame.Errorf(frame.FramingError, "the client's input ended without a close frame")
	if len(c.in) > 0 {
		reason = frame.Errorf(frame.FramingError, "the client's input ended %d bytes into a frame", len(c.in))
	}
	c.stop(reason)
}

// Close implements [protocol.Machine].
func (c *conn) Close() {
	c.leaveEngine()
	c.phase, c.in, c.out = gone, nil, nil
}

func (c *conn) onClose(fields []byte) error {
	var request frame.Close
	if err := request.Decode(fields); err != nil {
		return err
	}
	c.closeInOrder(outcomeOnLeaving(request.Error), nil)
	return nil
}

// closeInOrder closes once everything that the client did is durable and answered.
func (c *conn) closeInOrder(held engine.Outcome, reason *frame.Error) {
	c.phase, c.farewell = closing, reason
	for _, s := range c.sessions {
		s.release(held)
	}
	c.afterBarrier(func() { c.end(reason) })
}

// end stops the connection. It only takes note, so that callers deep in a
// handler can carry on safely; Produce writes the close frame.
func (c *conn) end(reason *frame.Error) {
	if c.phase >= ended {
		return
	}
	if c.phase == awaitInit || c.phase == awaitResponse {
		c.out = (&frame.SASLOutcome{Result: saslResult(reason)}).Append(c.out)
	}
	c.phase, c.farewell = ended, reason
}

func (c *conn) sayGoodbye() {
	// The client id is free by the time the client sees the close frame.
	c.leaveEngine()
	c.phase, c.closeBy = gone, c.now.Add(closeGrace)
	if reason := c.farewell; reason != nil {
		log := c.Log.Info
		if reason.Condition == frame.ConnectionForced || reason.Condition == frame.ConnectionRedirect {
			log = c.Log.Debug // the broker's own doing, often to every connection at once
		}
		log("AMQP connection closed", "remote", c.peer.Remote, "condition", string(reason.Condition), "reason", reason.Description)
	}
	if !c.sentHeader {
		return
	}
	if !c.sentOpen {
		c.writeOpen(map[codec.Symbol]any{propertyOpenFailed: true})
	}
	c.out = (&frame.Close{Error: c.fit(c.farewell)}).Append(c.out)
}

func (c *conn) leaveEngine() {
	if c.client == nil {
		return
	}
	for _, s := range c.sessions {
		s.release(engine.Fail)
	}
	c.client.Close()
	c.client, c.sessions, c.operations, c.ready = nil, nil, fifo[operation]{}, fifo[*session]{}
}
