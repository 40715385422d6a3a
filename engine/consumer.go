package engine

import (
	"github.com/wagglemq/waggle/engine/api"
	"github.com/wagglemq/waggle/engine/record"
	"github.com/wagglemq/waggle/engine/selector"
	"github.com/wagglemq/waggle/store"
)

// Consumer receives from one queue, or as a union from several.
type Consumer struct {
	conn       *Conn // nil for a proxy
	queue      *queue
	id         uint32
	role       role
	attachment any
	// client is who the history names for its events.
	client *api.HistoryClient

	address         Address
	selector        *selector.Selector
	convert         bool
	ids             map[MessageID]struct{}
	guard           *topicGuard
	priority        int
	maxUnackedBytes int64
	since           int64
	exclusive       bool
	private         bool
	// replays marks a browser of retroactive messages, which has the rights of its consumer.
	replays bool
	// feed is the topic pattern whose messages the other shards forward to this one for this consumer.
	feed string

	proxy   *proxyConsumer
	fetcher *remoteFetcher
	// union is set on a consumer of several queues, which has no queue itself. parent is set, under conn.events, on its members.
	union  *union
	parent *Consumer

	announced    bool              // under conn.events
	spare        []pendingDelivery // a buffer that only Take uses
	deliveredIDs map[Ref]MessageID // only with a Settle hook

	// The fields below are under queue.mu.
	scan     *scan
	schedule *scheduleCursor
	refused  map[uint64]struct{}
	// visibleUpTo is the ticket of the queue's last write before an operator's job began. The job waits
	// for the messages up to there to be committed, because the queue's depth counted them. It does not
	// wait for later ones.
	visibleUpTo store.Ticket
	// allowed is the consumer's credit. The messages in the outbox have already used some of it.
	allowed, peakCredit      int64
	outbox                   []pendingDelivery
	outboxBytes              int64
	unacked, unackedBytes    int64
	inTransaction, delivered int64
	groups                   groupList
	place                    int // in queue.consumers
	turn                     uint64
	sleep                    sleepState
	memory                   consumerMemory
	draining, drained        bool
	closed                   bool
	window                   window
	isolation                isolation
	// declined has the sequences of the messages that the consumer has released once.
	declined map[uint64]struct{}
	err      error

	// The latest dispatch has set these fields.
	eligible bool
	standby  bool
	lastScan scanResult
	// shortOfMemory holds it back until the node has room for its deliveries.
	shortOfMemory bool
	// reviewAt is when it needs another dispatch without other cause, or never.
	reviewAt int64
	// countedMarks is its part of the queue's markAhead.
	countedMarks int64
}

// pendingDelivery is a message in an outbox.
type pendingDelivery struct {
	page     *page
	remote   *remoteDelivery
	body     *record.Segment
	index    uint16
	tries    uint16
	inFlight bool
}

const (
	// maxOutboxBytes bounds how much a consumer with a slow socket keeps in memory, and away from other consumers.
	maxOutboxBytes       = 256 << 10
	pendingDeliveryBytes = 64
	// maxRefused bounds the messages that one consumer has asked never to see again.
	maxRefused = 1 << 16
)

// Attachment returns ConsumerOptions.Attachment.
func (c *Consumer) Attachment() any { return c.attachment }

// Address returns the destination with its kind resolved.
func (c *Consumer) Address() Address { return c.address }

// isPlainClient is true of a client's consumer for which a dispatch does no more than fill its outbox.
func (c *Consumer) isPlainClient() bool {
	return c.isClient() && c.fetcher == nil && c.proxy == nil && !c.draining && !c.closed
}

// rank orders consumers. While a queue is spread, those on this shard come
// before their equals elsewhere, so that balanced work stays off the network.
func (c *Consumer) rank() int64 {
	if c.proxy != nil && c.queue.ownerShard.Load() == 0 {
		return 2*int64(c.priority) - 1
	}
	return 2 * int64(c.priority)
}

func (c *Consumer) credit() int64 {
	credit := c.allowed - int64(len(c.outbox))
	if c.fetcher != nil {
		credit -= c.fetcher.reserved
	}
	return credit
}

func (c *Consumer) atByteLimit() bool {
	return c.maxUnackedBytes > 0 && c.unackedBytes >= c.maxUnackedBytes
}

// capacity is how many more messages the consumer can be handed now.
func (c *Consumer) capacity() int64 {
	outboxLimit := int64(maxOutboxBytes)
	if c.proxy != nil && c.proxy.push.active {
		outboxLimit = c.proxy.push.bytesLeft
	}
	if c.outboxBytes >= outboxLimit || c.atByteLimit() || c.shortOfMemory {
		return 0
	}
	room := c.window.room(c)
	if c.fetcher != nil {
		room -= c.fetcher.reserved
	}
	return min(c.credit(), room)
}

// markAhead is how many messages are marked as possibly delivered before the consumer gets them. With
// too few it waits for the disk. With too many, a crash flags unseen messages as redelivered.
func (c *Consumer) markAhead() int64 {
	if !c.eligible || !c.isClient() {
		return 0
	}
	return 2*min(c.peakCredit, 2048) + 16
}

func (c *Consumer) refuse(seq uint64) {
	if c.refused == nil || len(c.refused) == maxRefused {
		c.refused = map[uint64]struct{}{}
	}
	c.refused[seq] = struct{}{}
	if !c.closed {
		c.queue.joinScan(c)
	}
}

func (q *queue) attach(c *Consumer, now int64) {
	c.queue, q.lastUsed = q, now
	if q.consumersByID == nil {
		q.consumersByID = map[uint32]*Consumer{}
	}
	q.consumersByID[c.id] = c
	q.enrol(c)
	c.charge()
	if len(q.consumers) == 1 {
		q.engine.consumed.Store(q, nil)
	}
	q.joinScan(c)
	if c.isOperator() {
		c.schedule, c.visibleUpTo = &scheduleCursor{consumer: c}, q.lastTicket
	}
}

// Allow sets how many more deliveries Take may return from now on, replacing
// the earlier credit and cancelling a drain. With drain, the credit lapses as
// soon as nothing more is available, and Take says so.
func (c *Consumer) Allow(credit int64, drain bool) {
	if c.union != nil {
		c.union.allow(credit, drain)
		return
	}
	c.conn.Flush()
	u := c.queue.engine.begin(c.queue)
	u.run(func() (dispatch bool) {
		hadSpareCredit := c.isPlainClient() && c.capacity() > 0 && !drain && credit >= c.allowed
		if !c.closed {
			c.wake()
			c.allowed, c.draining, c.drained = max(credit, 0), drain, false
			c.peakCredit = max(c.peakCredit, c.allowed)
			c.returnOutbox(u, int(min(c.allowed, int64(len(c.outbox)))))
			if c.fetcher != nil && drain {
				c.fetcher.startDrain(u.now)
			}
		}
		// If the consumer had spare credit, more credit changes nothing.
		return !hadSpareCredit
	})
}

func (c *Consumer) addToOutbox(pd pendingDelivery) {
	c.outbox = append(c.outbox, pd)
	c.outboxBytes += pd.size() + pendingDeliveryBytes
	c.holdSegment(pd.body)
}

// returnOutbox requeues the outbox's messages after the first keep. The client has never seen them.
func (c *Consumer) returnOutbox(u *update, keep int) {
	if c.isBrowser() && !c.closed {
		// A browser's cursor cannot go back, so the browser keeps the messages for later credit.
		return
	}
	for _, pd := range c.outbox[keep:] {
		c.outboxBytes -= pd.size() + pendingDeliveryBytes
		if ref := pd.ref(c); !c.isBrowser() && ref.status() == statusUnacked {
			c.queue.settle(u, ref, Release)
		}
	}
	clear(c.outbox[keep:])
	c.outbox = c.outbox[:keep]
	if keep == 0 {
		c.releaseSegments(&c.memory.inOutbox)
	}
}

func (pd *pendingDelivery) ref(c *Consumer) Ref {
	return Ref{consumer: c, page: pd.page, remote: pd.remote, index: pd.index}
}

func (pd *pendingDelivery) size() int64 {
	if pd.remote != nil {
		return pd.remote.size
	}
	return int64(pd.page.messages[pd.index].size)
}

// afterDispatch ends a dispatch for one consumer. It announces or sends what the consumer was given,
// and ends its drain if that is due.
func (c *Consumer) afterDispatch(d *dispatcher) {
	c.reviewAt = never
	if c.proxy != nil {
		c.proxy.reply(d)
		return
	}
	c.window.noteIfNearlyFull(c)
	c.reviewAt = c.window.arm(c, d)
	if c.shortOfMemory {
		c.reviewAt = min(c.reviewAt, d.update.now+memoryRetryMillis)
	}
	d.reviewAt(c.reviewAt)
	elsewhere := c.fetcher != nil && c.fetcher.fetch(d)
	if c.draining && (c.allowed <= int64(len(c.outbox)) || c.atByteLimit() || c.memory.overUnacked || !elsewhere && c.capacity() > 0 && c.lastScan == scanEmpty) {
		c.allowed, c.draining, c.drained = min(c.allowed, int64(len(c.outbox))), false, true
	}
	if len(c.outbox) > 0 && c.allowed > 0 || c.drained {
		c.conn.announce(c)
	}
}

// Close detaches the consumer. What it took and has not settled, outside a
// transaction, gets the outcome, which is Release, Return or Fail.
func (c *Consumer) Close(outcome Outcome) {
	if c.union != nil {
		c.union.end(func(member *Consumer) { member.Close(outcome) })
		return
	}
	c.conn.mu.Lock()
	c.conn.flush()
	c.close(outcome)
	c.conn.mu.Unlock()
	c.afterDetach()
}

// afterDetach makes sure that a consumer which attaches next, on whichever node, sees no trace of this one.
func (c *Consumer) afterDetach() {
	if def := &c.queue.def; def.Volatile && def.Binding != nil && def.Binding.Shared {
		// The subscription ends at once. Otherwise a consumer that attaches next would get what was published in between.
		c.queue.engine.endIfUnsubscribed(c.queue)
	}
	if c.fetcher != nil && !c.isForwarder() {
		// The next consumer, on whichever node, should find the messages back in place.
		c.queue.engine.syncPeers()
	}
}

// Detach is the first half of Close. It stops deliveries, and frees the consumer's
// subscription, exclusivity and groups. What the consumer has taken can still be
// settled, until Close gives the rest an outcome.
func (c *Consumer) Detach() {
	if c.union != nil {
		c.union.end((*Consumer).Detach)
		return
	}
	c.conn.Flush()
	c.queue.engine.updateQueue(c.queue, func(u *update) {
		if !c.closed {
			c.queue.detach(u, c)
		}
	})
	c.afterDetach()
}

func (c *Consumer) close(outcome Outcome) {
	q := c.queue
	delete(c.conn.consumers, c)
	ticket := q.engine.updateQueue(q, func(u *update) {
		if !c.closed {
			q.detach(u, c)
		}
		if outcome == Fail {
			c.markLost()
		}
		q.settleAll(u, c, outcome, false)
	})
	c.conn.ticket = max(c.conn.ticket, ticket)
}

// detach stops deliveries to a consumer, which may still have unacknowledged messages.
func (q *queue) detach(u *update, c *Consumer) {
	c.closed, q.lastUsed = true, u.now
	q.withdraw(c)
	if len(q.consumers) == 0 {
		q.engine.consumed.Delete(q)
	}
	q.leaveScan(c)
	c.returnOutbox(u, 0)
	q.freeGroups(c)
	c.discharge()
	if c.proxy != nil {
		c.proxy.detach()
	} else if c.fetcher != nil {
		c.fetcher.detach()
	}
	q.forgetIfDone(c)
	e := q.engine
	if c.feed != "" || q.def.Volatile && q.def.Binding != nil && !q.deleted.Load() {
		u.after = append(u.after, func() { e.tasks.spawn(func() { e.subscriberLeft(c) }) })
	}
	if c.conn == nil || c.conn.internal || c.isOperator() || c.replays {
		return
	}
	e.events.consumer(eventClosed, c)
	if c.isClient() && q.policy.Load().DeleteWithLastConsumer && !q.def.Volatile && !q.deleted.Load() {
		u.after = append(u.after, func() { e.tasks.spawn(func() { e.deleteIfUnconsumed(q) }) })
	}
}

func (q *queue) forgetIfDone(c *Consumer) {
	if !c.closed || c.unacked > 0 {
		return
	}
	delete(q.consumersByID, c.id)
	c.countUnacked()
	if c.proxy != nil {
		c.proxy.forget()
	} else if c.fetcher != nil {
		c.fetcher.forgetIfDone()
	}
}

// settleAll gives an outcome to the unacknowledged messages of a closed consumer.
func (q *queue) settleAll(u *update, c *Consumer, outcome Outcome, inTransactionToo bool) {
	for ref := range q.unackedBy(c) {
		if inTransactionToo || ref.status() == statusUnacked {
			q.settle(u, ref, outcome)
		}
	}
}

// unackedBy visits a consumer's unacknowledged messages. The visit may settle them.
func (q *queue) unackedBy(c *Consumer) func(func(Ref) bool) {
	return func(visit func(Ref) bool) {
		remaining := c.unacked
		if c.fetcher != nil {
			for rd := range c.fetcher.deliveries {
				if rd.status == statusGone {
					continue
				}
				remaining--
				if !visit(Ref{consumer: c, remote: rd}) {
					return
				}
			}
		}
		if remaining == 0 {
			return
		}
		for pg := range q.eachPage {
			for i := 0; i < len(pg.messages) && pg.pinned() && !pg.removed; i++ {
				if ref := (Ref{consumer: c, page: pg, index: uint16(i)}); ref.status() != statusGone {
					remaining--
					if !visit(ref) || remaining == 0 {
						return
					}
				}
			}
		}
	}
}

// evict closes a consumer on the broker's initiative, and tells its client why.
func (q *queue) evict(u *update, c *Consumer, why error) {
	c.err = why
	if c.conn != nil && CodeOf(why) != Deleted {
		info := c.conn.Info()
		q.engine.log.Warn("closing a consumer", "queue", q.def.Name, "client", info.Remote, "user", info.User, "reason", why)
	}
	q.detach(u, c)
	c.markLost()
	q.settleAll(u, c, Fail, false)
	if c.conn != nil {
		c.conn.announce(c)
	}
}
