package engine

import (
	"cmp"
	"slices"
	"sort"

	"github.com/wagglemq/waggle/engine/selector"
	"github.com/wagglemq/waggle/store"
)

// Consumer receives from one queue.
type Consumer struct {
	conn  *Conn // nil for one that stands in for another shard's consumer
	queue *queue
	id    uint32
	owner any

	address     Address
	selector    *selector.Selector
	convert     bool
	ids         map[MessageID]struct{}
	guard       *topicGuard
	priority    int
	windowBytes int64
	since       int64
	browser     bool
	operator    bool
	exclusive   bool
	private     bool
	collects    bool
	// feed is the topic pattern for which it keeps a feed from the other shards open.
	feed string

	lender   *lender
	borrower *borrower

	announced    bool              // under conn.news
	spare        []handover        // Take's own
	deliveredIDs map[Ref]MessageID // only with a Settle hook

	// The rest is under queue.mu.
	scan     *scan
	schedule *scheduleCursor
	refused  map[uint64]struct{}
	// horizon is the queue's last write before an operator's job began. The job
	// waits for those messages, which the depth counted, but not for later ones.
	horizon store.Ticket
	// allowed is the credit, of which the outbox has already used some.
	allowed, peakCredit int64
	outbox              []handover
	outboxBytes         int64
	held, heldBytes     int64
	enlisted, delivered int64
	groups              int
	draining, drained   bool
	closed              bool
	err                 error

	// These are the latest dispatch's.
	served  bool
	standby bool
	finding finding
	place   int
}

// handover is a message in an outbox.
type handover struct {
	run      *run
	loan     *loan
	body     *segment
	index    uint16
	tries    uint16
	inFlight bool
}

const (
	// maxOutboxBytes bounds what a consumer with a slow socket keeps in memory and from others.
	maxOutboxBytes = 256 << 10
	handoverBytes  = 64
	// maxRefused bounds the messages that one consumer has asked never to see again.
	maxRefused = 1 << 16
)

// Owner returns ConsumerOptions.Owner.
func (c *Consumer) Owner() any { return c.owner }

// Address returns the destination with its kind resolved.
func (c *Consumer) Address() Address { return c.address }

// keepsGroups is true of a client's consumer, which the queue's rules are for.
func (c *Consumer) keepsGroups() bool { return !c.browser && !c.operator && !c.collects }

// plain is true of a client's consumer for which a dispatch does no more than fill its outbox.
func (c *Consumer) plain() bool {
	return c.keepsGroups() && c.borrower == nil && c.lender == nil && !c.draining && !c.closed
}

// rank orders consumers. While a queue is spread, those on this shard come
// before their equals elsewhere, so that balanced work stays off the network.
func (c *Consumer) rank() int64 {
	if c.lender != nil && c.queue.home.Load() == 0 {
		return 2*int64(c.priority) - 1
	}
	return 2 * int64(c.priority)
}

func (q *queue) sortConsumers() {
	slices.SortStableFunc(q.consumers, func(a, b *Consumer) int { return cmp.Compare(b.rank(), a.rank()) })
}

func (c *Consumer) credit() int64 {
	credit := c.allowed - int64(len(c.outbox))
	if c.borrower != nil {
		credit -= c.borrower.asked
	}
	return credit
}

func (c *Consumer) windowFull() bool { return c.windowBytes > 0 && c.heldBytes >= c.windowBytes }

// room is how many more messages it can be handed now.
func (c *Consumer) room() int64 {
	if c.outboxBytes >= maxOutboxBytes || c.windowFull() {
		return 0
	}
	return c.credit()
}

// reach is how far ahead of it messages are marked as possibly delivered. Too
// near, and it waits for the disk; too far, and a crash flags many for nothing.
func (c *Consumer) reach() int64 { return 2*min(c.peakCredit, 2048) + 16 }

func (c *Consumer) refuse(seq uint64) {
	if c.refused == nil || len(c.refused) == maxRefused {
		c.refused = map[uint64]struct{}{}
	}
	if c.refused[seq] = struct{}{}; !c.closed {
		c.queue.joinScan(c)
	}
}

func (q *queue) attach(c *Consumer, now int64) {
	c.queue, q.lastUsed = q, now
	if q.holders == nil {
		q.holders = map[uint32]*Consumer{}
	}
	q.holders[c.id] = c
	q.consumers = slices.Insert(q.consumers, sort.Search(len(q.consumers), func(i int) bool { return q.consumers[i].rank() < c.rank() }), c)
	if len(q.consumers) == 1 {
		q.engine.consumed.Store(q, nil)
	}
	q.joinScan(c)
	if c.operator {
		c.schedule, c.horizon = &scheduleCursor{consumer: c}, q.lastTicket
	}
}

// Allow sets how many more deliveries Take may return from now on, replacing
// the earlier credit and cancelling a drain. With drain, the credit lapses as
// soon as nothing more is available, and Take says so.
func (c *Consumer) Allow(credit int64, drain bool) {
	c.conn.Flush()
	defer crashOnPanic()
	s := c.queue.engine.beginOn(c.queue)
	// One that had room has been given all that there is for it.
	sated := c.plain() && c.room() > 0 && !drain && credit >= c.allowed
	if !c.closed {
		c.allowed, c.draining, c.drained = max(credit, 0), drain, false
		c.peakCredit = max(c.peakCredit, c.allowed)
		c.returnOutbox(s, int(min(c.allowed, int64(len(c.outbox)))))
		if c.borrower != nil && drain {
			c.borrower.startDrain(s.now)
		}
	}
	if sated {
		s.leave()
	} else {
		s.finish()
	}
}

// returnOutbox puts back all but the first keep messages, which the client never saw.
func (c *Consumer) returnOutbox(s *step, keep int) {
	if c.browser && !c.closed {
		return // it cannot go back, so it keeps them for later credit
	}
	for _, h := range c.outbox[keep:] {
		c.outboxBytes -= h.size() + handoverBytes
		if ref := h.ref(c); !c.browser && ref.state() == slotHeld {
			c.queue.settle(s, ref, Release)
		}
	}
	clear(c.outbox[keep:])
	c.outbox = c.outbox[:keep]
}

func (h *handover) ref(c *Consumer) Ref {
	return Ref{consumer: c, run: h.run, loan: h.loan, index: h.index}
}

func (h *handover) size() int64 {
	if h.loan != nil {
		return h.loan.size
	}
	return int64(h.run.slots[h.index].size)
}

// report ends a dispatch: it passes on what the consumer got, and finishes its drain.
func (c *Consumer) report(d *dispatcher) {
	if c.lender != nil {
		c.lender.answer(d)
		return
	}
	elsewhere := c.borrower != nil && c.borrower.ask(d.s.now)
	if c.draining && (c.allowed <= int64(len(c.outbox)) || c.windowFull() || !elsewhere && c.room() > 0 && c.finding == nothing) {
		c.allowed, c.draining, c.drained = min(c.allowed, int64(len(c.outbox))), false, true
	}
	if len(c.outbox) > 0 && c.allowed > 0 || c.drained {
		c.conn.announce(c)
	}
}

// Close detaches the consumer. What it took and has not settled, outside a
// transaction, gets the outcome, which is Release, Return or Fail.
func (c *Consumer) Close(outcome Outcome) {
	c.conn.mu.Lock()
	c.conn.flush()
	c.close(outcome)
	c.conn.mu.Unlock()
	if def := &c.queue.def; def.Volatile && def.Binding != nil && def.Binding.Shared {
		// At once, or a consumer that comes next would get what was published in between.
		c.queue.engine.endIfUnsubscribed(c.queue)
	}
	if c.borrower != nil && !c.collects {
		// The next consumer, on whichever node, should find the messages back in place.
		c.queue.engine.syncPeers()
	}
}

func (c *Consumer) close(outcome Outcome) {
	q := c.queue
	delete(c.conn.consumers, c)
	ticket := q.engine.with(q, func(s *step) {
		if !c.closed {
			q.detach(s, c)
			q.takeBack(s, c, outcome, false)
		}
	})
	c.conn.ticket = max(c.conn.ticket, ticket)
}

// detach stops deliveries to a consumer, which may still hold messages.
func (q *queue) detach(s *step, c *Consumer) {
	c.closed, q.lastUsed = true, s.now
	q.consumers = slices.DeleteFunc(q.consumers, func(other *Consumer) bool { return other == c })
	if len(q.consumers) == 0 {
		q.engine.consumed.Delete(q)
	}
	q.leaveScan(c)
	c.returnOutbox(s, 0)
	if c.groups > 0 {
		q.freeGroups(func(g *group) bool { return g.owner == c })
	}
	if c.lender != nil {
		c.lender.detach()
	} else if c.borrower != nil {
		c.borrower.detach()
	}
	q.forgetIfDone(c)
	if e := q.engine; c.feed != "" || q.def.Volatile && q.def.Binding != nil && !q.deleted.Load() {
		s.after = append(s.after, func() { e.tasks.spawn(func() { e.subscriberLeft(c) }) })
	}
}

func (q *queue) forgetIfDone(c *Consumer) {
	if !c.closed || c.held > 0 {
		return
	}
	delete(q.holders, c.id)
	if c.lender != nil {
		c.lender.forget()
	} else if c.borrower != nil {
		c.borrower.forgetIfDone()
	}
}

// takeBack settles what a closed consumer still holds.
func (q *queue) takeBack(s *step, c *Consumer, outcome Outcome, enlistedToo bool) {
	for ref := range q.heldBy(c) {
		if enlistedToo || ref.state() == slotHeld {
			q.settle(s, ref, outcome)
		}
	}
}

// heldBy visits a consumer's messages. The visit may settle them.
func (q *queue) heldBy(c *Consumer) func(func(Ref) bool) {
	return func(visit func(Ref) bool) {
		remaining := c.held
		if c.borrower != nil {
			for l := range c.borrower.loans {
				if l.state == slotGone {
					continue
				}
				if remaining--; !visit(Ref{consumer: c, loan: l}) {
					return
				}
			}
		}
		if remaining == 0 {
			return
		}
		for r := range q.eachRun {
			for i := 0; i < len(r.slots) && r.pinned() && !r.removed; i++ {
				if ref := (Ref{consumer: c, run: r, index: uint16(i)}); ref.state() != slotGone {
					if remaining--; !visit(ref) || remaining == 0 {
						return
					}
				}
			}
		}
	}
}

// evict closes a consumer against its will, and tells it why.
func (q *queue) evict(s *step, c *Consumer, why error) {
	c.err = why
	if c.conn != nil && CodeOf(why) != Deleted {
		info := &c.conn.info
		q.engine.log.Warn("closing a consumer", "queue", q.def.Name, "client", info.Remote, "user", info.User, "reason", why)
	}
	q.detach(s, c)
	q.takeBack(s, c, Fail, false)
	if c.conn != nil {
		c.conn.announce(c)
	}
}
