package amqp

import (
	"math"

	"github.com/wagglemq/waggle/amqp/frame"
	"github.com/wagglemq/waggle/engine"
)

// operation is something to tell the client once the engine has finished op.
// It is one of three things:
//
//   - with link, a run of count sends with consecutive operations and delivery ids;
//   - with session, a run of count outcomes that the client waits for us to settle;
//   - with then, any other reply.
type operation struct {
	op     engine.Op // the first of a run of sends, and otherwise the last awaited
	weight int       // in bytes, towards Limits.BufferBytes
	count  uint32

	delivery incoming // its id is the run's first
	link     *inbound

	session *session
	outcome engine.Outcome

	then func(error)
}

// operationWeight stands for an operation's own memory.
const operationWeight = 128

func (c *conn) await(o operation) {
	o.weight += operationWeight
	c.unconfirmedBytes += o.weight
	c.operations.push(o)
}

// awaitSend extends the last run if it can, so that a stream of sends takes one record.
func (c *conn) awaitSend(op engine.Op, link *inbound, d *incoming, size int) {
	c.lastOp = op
	link.unconfirmed++
	if run := c.operations.back(); run != nil && run.link == link && run.op+engine.Op(run.count) == op {
		next := run.delivery
		if next.id += run.count; next == *d {
			run.count++
			run.weight += size
			c.unconfirmedBytes += size
			return
		}
	}
	c.await(operation{op: op, weight: size, count: 1, delivery: *d, link: link})
}

// awaitSettlement settles outgoing deliveries once their outcome is durable.
func (s *session) awaitSettlement(first, count uint32, outcome engine.Outcome) {
	c := s.conn
	c.lastOp = c.client.Barrier()
	if run := c.operations.back(); run != nil && run.session == s && run.outcome == outcome && run.delivery.id+run.count == first {
		run.op = c.lastOp
		run.count += count
		return
	}
	c.await(operation{op: c.lastOp, count: count, delivery: incoming{id: first}, session: s, outcome: outcome})
}

// afterBarrier calls then once everything so far is durable. If that cannot
// be, the connection ends instead.
func (c *conn) afterBarrier(then func()) {
	c.lastOp = c.client.Barrier()
	c.await(operation{op: c.lastOp, then: func(err error) {
		if fatal(err) {
			c.end(c.connectionError(err))
		} else {
			then()
		}
	}})
}

// timing says what a reply waits for, beyond the session's earlier replies.
type timing uint8

const (
	inTurn          timing = iota
	afterOperations        // the connection's sends and commits so far
	afterDisk              // those, and its settlements and subscriptions
)

// reply keeps a session's attach, detach and end frames in order without
// holding up its input: clients match them by link name, and reuse names.
func (s *session) reply(when timing, write func()) {
	c := s.conn
	if c.phase >= ended {
		return
	}
	if when == inTurn && s.deferred == 0 {
		write()
		return
	}
	s.deferred++
	then := func() {
		s.deferred--
		write()
	}
	if when == afterDisk {
		c.afterBarrier(then)
	} else {
		c.await(operation{op: c.lastOp, then: func(error) { then() }})
	}
}

// collect answers the operations that have finished.
func (c *conn) collect() {
	if c.operations.len() == 0 {
		return
	}
	var done engine.Op
	done, c.failures = c.client.Progress(c.failures)
	failures := c.failures
	for c.operations.len() > 0 && c.operations.front().op <= done {
		if c.operations.front().link != nil {
			failures = c.collectSends(done, failures)
			continue
		}
		o := c.operations.pop()
		c.unconfirmedBytes -= o.weight
		var err error
		for ; len(failures) > 0 && failures[0].Op <= o.op; failures = failures[1:] {
			if !fatal(err) {
				err = failures[0].Err
			}
		}
		c.writeConfirmation()
		switch {
		case o.then != nil:
			o.then(err)
		case fatal(err):
			c.end(c.connectionError(err))
		case err != nil:
			// The engine had taken a message back, so the client must expect these again.
			o.session.writeDisposition(frame.Sender, o.delivery.id, o.count, true, stateOf(engine.Fail))
		default:
			o.session.writeDisposition(frame.Sender, o.delivery.id, o.count, true, stateOf(o.outcome))
		}
		if fatal(err) {
			// Later replies would claim that what failed is safe.
			c.operations = fifo[operation]{}
		}
	}
	// A run of settlements is answered as one, so a failure within it must wait for its end.
	if c.operations.len() == 0 || c.operations.front().session == nil {
		failures = nil
	}
	c.failures = append(c.failures[:0], failures...)
	c.writeConfirmation()
}

// collectSends answers the finished part of the first run, and returns the failures after it.
func (c *conn) collectSends(done engine.Op, failures []engine.Failure) []engine.Failure {
	front := c.operations.front()
	run := *front
	if finished := done - run.op + 1; finished < engine.Op(run.count) {
		run.count = uint32(finished)
		run.weight = int(int64(front.weight) * int64(run.count) / int64(front.count))
		front.op += finished
		front.delivery.id += run.count
		front.count -= run.count
		front.weight -= run.weight
	} else {
		c.operations.pop()
	}
	c.unconfirmedBytes -= run.weight

	d, next, end := run.delivery, run.op, run.op+engine.Op(run.count)
	for ; len(failures) > 0 && failures[0].Op < end; failures = failures[1:] {
		accepted := uint32(failures[0].Op - next)
		c.confirm(run.link.session, d, accepted)
		c.writeConfirmation()
		d.id += accepted
		run.link.refuse(&d, c.refusal(failures[0].Err))
		d.id++
		next = failures[0].Op + 1
	}
	c.confirm(run.link.session, d, uint32(end-next))
	run.link.unconfirmed -= run.count
	run.link.topUp()
	return failures
}

// confirmation gathers accepted deliveries, across links, into one disposition.
type confirmation struct {
	session *session
	first   incoming
	count   uint32
}

func (c *conn) confirm(s *session, first incoming, count uint32) {
	if count == 0 || first.settled {
		return
	}
	next := c.confirmation.first
	if next.id += c.confirmation.count; c.confirmation.session != s || next != first {
		c.writeConfirmation()
		c.confirmation = confirmation{session: s, first: first}
	}
	c.confirmation.count += count
}

func (c *conn) writeConfirmation() {
	if run := &c.confirmation; run.count > 0 {
		run.session.answer(&run.first, run.count, frame.State{Code: frame.CodeAccepted})
		*run = confirmation{}
	}
}

// answer gives the outcome of count incoming deliveries.
func (s *session) answer(first *incoming, count uint32, outcome frame.State) {
	if first.tx != nil {
		outcome.TxnID = first.tx.id[:]
	}
	s.writeDisposition(frame.Receiver, first.id, count, !first.senderSettles, outcome)
}

// writeDisposition splits a range that reaches the last id, which go-amqp cannot iterate over.
func (s *session) writeDisposition(role frame.Role, first, count uint32, settled bool, state frame.State) {
	for count > 0 {
		n := min(count, max(math.MaxUint32-first, 1))
		disposition := frame.Disposition{Role: role, First: first, Last: first + n - 1, Settled: settled, State: state}
		s.conn.out = disposition.Append(s.conn.out, s.channel)
		first, count = first+n, count-n
	}
}
