package engine

import (
	"slices"

	"github.com/wagglemq/waggle/engine/api"
	"github.com/wagglemq/waggle/store"
)

// dispatcher is one round of handing a queue's messages to its consumers.
type dispatcher struct {
	q         *queue
	update    *update
	committed store.Ticket
	// needs is the earliest ticket whose commit would let more be delivered.
	needs store.Ticket
	// awaitsWrite means that more can be delivered once this round's own writes are committed.
	awaitsWrite bool
	// again asks for another round, because this one has changed what can be delivered.
	again bool
	// wokenIdle are the consumers that were woken because there may be a message for them.
	wokenIdle []*Consumer
}

// reviewAt makes sure that the queue is dispatched again by the given time.
func (d *dispatcher) reviewAt(at int64) { d.q.reviewAt = min(d.q.reviewAt, at) }

func (d *dispatcher) await(ticket store.Ticket) {
	if ticket != 0 && (d.needs == 0 || ticket < d.needs) {
		d.needs = ticket
	}
}

func (d *dispatcher) run() {
	q := d.q
	if q.regroup {
		q.regroup = false
		for _, c := range q.consumers {
			q.joinScan(c)
		}
	}
	policy := q.policy.Load()
	d.prepareConsumers(policy)
	for rest := q.awake; len(rest) > 0; {
		size := 1
		for size < len(rest) && rest[size].rank() == rest[0].rank() {
			size++
		}
		d.roundRobin(rest[:size])
		if d.offerElsewhere(rest[:size]) || size < len(rest) && d.waitsForWindow(rest[:size]) {
			for _, c := range rest[size:] {
				c.outranked(rest[0])
			}
		}
		rest = rest[size:]
	}
	for _, c := range q.awake {
		c.afterDispatch(d)
	}
	d.putToSleep()
	if !q.recovering() {
		d.enforceLimits(policy)
		q.requestForwarding()
	}
	q.sendRequeues()
	d.again = d.again || q.regroup
}

// prepareConsumers starts a round. It decides which consumers take part, brings their
// windows up to date, and lets each fetch the messages that have waited too long elsewhere.
func (d *dispatcher) prepareConsumers(policy *Policy) {
	q := d.q
	q.reviewAt = never
	if len(q.consumers) == 0 {
		q.roster = roster{}
		return
	}
	conditions := q.currentConditions(policy)
	d.wakeDue(conditions)
	sole := conditions.sole
	windows := q.usesWindows(policy, sole)
	for _, c := range q.awake {
		c.lastScan, c.isolation.waiting = scanEmpty, false
		c.standBy(sole != nil && sole != c)
		waits := conditions.suspended || conditions.unordered && c.isClient()
		c.eligible = !waits && q.mayDeliverTo(c, sole, policy)
		if waits {
			c.lastScan = scanPending
		}
		if c.isClient() && !q.forwarding() {
			c.window.noteBacklog(c, q.readyEach())
		}
		if c.isClient() {
			c.window.review(c, d.update.now, windows && c.proxy == nil)
			c.window.noteIfNearlyFull(c)
		}
		c.reviewMemory(d.update.now)
		marks := c.markAhead()
		q.markAhead, c.countedMarks = q.markAhead+marks-c.countedMarks, marks
		if c.fetcher != nil {
			c.fetcher.fetchStarved(d.update.now)
		}
	}
}

func (q *queue) currentConditions(policy *Policy) dispatchConditions {
	// A node that was paused or cut off may have been replaced without knowing.
	inDoubt := q.engine.cluster != nil && !q.engine.cluster.Leading()
	return dispatchConditions{
		policy: policy, sole: q.soleConsumer(policy), owner: q.ownerShard.Load(),
		suspended: inDoubt || q.recovering() || q.annotating > 0,
		// Until the queue has an owner, its messages have no order that a client may rely on.
		unordered: q.depth() > 0 && q.awaitsOwner(),
		paused:    q.paused, hasOrphans: q.orphans > 0, retrying: policy.Ordered && q.retrying > 0, grouped: q.grouped,
		usesOwners: q.engine.usesOwners(), mixedPriorities: len(q.priorities) > 1,
	}
}

// waitsForWindow reports whether one of the consumers would take the next message
// but for its window. Consumer priority goes by credit, so those below must wait too.
func (d *dispatcher) waitsForWindow(consumers []*Consumer) bool {
	return slices.ContainsFunc(consumers, func(c *Consumer) bool {
		if !c.eligible || !c.blockedByWindow() {
			return false
		}
		_, _, result := d.next(c)
		return result != scanEmpty
	})
}

// soleConsumer returns the one consumer that an exclusive queue serves, or nil if the queue is not
// exclusive. A consumer with unacknowledged messages keeps that role, so that two never work at once.
func (q *queue) soleConsumer(policy *Policy) *Consumer {
	if !policy.Exclusive && q.exclusives == 0 {
		return nil
	}
	if last := q.conditions.sole; last != nil && !last.closed && last.unacked > 0 && (policy.Exclusive || last.exclusive) {
		return last
	}
	var sole *Consumer
	for _, c := range q.consumers {
		if c.isClient() && (policy.Exclusive || c.exclusive) && (sole == nil || c.precedes(sole)) {
			sole = c
		}
	}
	return sole
}

func (c *Consumer) precedes(other *Consumer) bool {
	switch {
	case (c.unacked > 0) != (other.unacked > 0):
		return c.unacked > 0
	case c.priority != other.priority:
		return c.priority > other.priority
	case c.since != other.since:
		return c.since < other.since
	}
	return c.id < other.id
}

func (q *queue) mayDeliverTo(c, sole *Consumer, policy *Policy) bool {
	switch {
	case q.orphans > 0 && (policy.Ordered || policy.Exclusive):
		return false
	case c.proxy != nil && c.proxy.push.active && !c.proxy.session.link.Alive():
		// The proxy's credit must not draw messages to a node that has died.
		return false
	case c.role == roleBrowser:
		return !q.paused || !policy.NonDestructive
	case c.isOperator():
		return true
	case c.isForwarder():
		return c.proxy == nil || c.forwardsToOwner()
	case q.forwarding():
		return false
	}
	return !q.paused && (sole == nil || sole == c) && (!policy.Ordered || q.retrying == 0)
}

// roundRobin deals messages to consumers of one rank, one each in turn.
func (d *dispatcher) roundRobin(consumers []*Consumer) {
	q := d.q
	candidates := d.update.candidates[:0]
	for _, c := range consumers {
		if c.eligible && c.capacity() > 0 {
			candidates = append(candidates, c)
		}
	}
	d.update.candidates = candidates
	for len(candidates) > 0 {
		remaining, fewestGroups := candidates[:0], q.fewestGroups(candidates)
		for _, c := range candidates {
			pg, i, result := d.next(c)
			if result == scanFound && c.tooYoung(pg, d.update.now) {
				c.lastScan = scanFound
				continue
			}
			if result == scanFound && d.isolates(c, &pg.messages[i]) {
				c.eligible, c.isolation.waiting = false, true
				continue
			}
			if result == scanFound && c.groups.count > fewestGroups && q.startsGroup(pg, i) {
				remaining = append(remaining, c) // a consumer with fewer groups looks first
				continue
			}
			if result == scanFound && !d.deliveryMarked(c, pg, i) {
				result = scanPending
			}
			c.lastScan = result
			if result != scanFound {
				continue
			}
			d.deliver(c, pg, i)
			if len(candidates) == 1 {
				d.deliverFollowing(c, pg, i+1)
			}
			q.takeTurn(c)
			if c.capacity() > 0 {
				remaining = append(remaining, c)
			} else {
				d.readAhead(pg)
			}
		}
		candidates = remaining
	}
	clear(d.update.candidates)
}

// deliverFollowing spares the last consumer of a round the search for each of the page's next messages. It
// stops at the first one about which [dispatcher.roundRobin] would have anything to decide.
func (d *dispatcher) deliverFollowing(c *Consumer, pg *page, from int) {
	// Browsers, operators and forwarders always have filtered scans, so this excludes them too.
	if c.scan.filtered || c.isolation.suspects > 0 || !pg.allDeliverable(d.update.now) {
		return
	}
	end := len(pg.messages)
	if pg.durable {
		// The run also ends where the next marks are due, so that they are written before they are needed.
		markFrom := max(d.q.levels[pg.priority].markFrom, pg.first)
		end = int(min(uint64(pg.markedSafe), markFrom-pg.first))
	}
	for i := from; i < end && pg.messages[i].status == statusReady && !pg.messages[i].suspect() && c.capacity() > 0; i++ {
		d.deliver(c, pg, i)
	}
}

// deliveryMarked reports whether the message would count as redelivered after a crash. That must be so
// before a consumer sees it. If it is not, deliveryMarked starts the write that marks it, together
// with the messages that follow.
func (d *dispatcher) deliveryMarked(c *Consumer, pg *page, i int) bool {
	if !pg.durable || c.isBrowser() {
		return true
	} else if c.proxy != nil && !d.consumerShardStored(c) {
		return false
	} else if !c.isClient() {
		// An operator or a forwarder settles in a transaction, so after a crash the message is either moved or
		// unseen.
		return true
	}
	level, seq := d.q.levels[pg.priority], pg.first+uint64(i)
	if i >= int(pg.marked) || seq >= level.markFrom {
		d.markDeliveries(level, seq)
	}
	if i < int(pg.markedSafe) {
		return true
	} else if pg.dirty {
		d.awaitsWrite = true
		return false
	} else if pg.markedAt > d.committed {
		d.await(pg.markedAt)
		return false
	}
	pg.markedSafe = pg.marked
	return true
}

func (d *dispatcher) markDeliveries(level *priorityLevel, seq uint64) {
	end := seq + uint64(max(d.q.markAhead, 1))
	level.markFrom = seq + uint64(d.q.markAhead/2)
	for _, pg := range level.pages[level.pageIndex(seq):] {
		if pg.first >= end {
			return
		}
		if !pg.dirty && pg.markedAt <= d.committed {
			pg.markedSafe = pg.marked
		}
		if count := uint16(min(end, pg.end()) - pg.first); pg.durable && count > pg.marked {
			pg.marked = count
			d.update.markDirty(pg)
			d.update.marking = append(d.update.marking, pg)
		}
	}
}

// deliver puts a message in a consumer's outbox.
func (d *dispatcher) deliver(c *Consumer, pg *page, i int) {
	q, state := d.q, &pg.messages[i]
	pd := pendingDelivery{page: pg, body: pg.body, index: uint16(i), tries: state.tries, inFlight: state.status == statusUnacked || state.status == statusInTransaction}
	if !c.isBrowser() || c.fetcher == nil || c.fetcher.firstSeen(pg.body, i) {
		c.addToOutbox(pd)
	}
	if c.isBrowser() && pg.queue == nil {
		c.schedule.previews = c.schedule.previews[1:]
		return
	} else if c.isBrowser() {
		c.scan.cursors[pg.priority].seq++
		return
	}
	q.assign(d.update, c, pg, i)
	if c.isClient() {
		q.lastDelivery = d.update.now
		q.note(d.update, api.HistoryDelivered, c, pg, i, "")
		if state.tries > 0 {
			q.counters.Redelivered++
		}
	}
}

func (q *queue) assign(u *update, c *Consumer, pg *page, i int) {
	state := &pg.messages[i]
	q.leaveGroup(pg, i) // an operator may take one that is backing off
	q.setStatus(pg, i, statusUnacked)
	state.consumer, state.since = c.id, q.engine.stamp(u.now)
	c.unacked++
	c.unackedBytes += int64(state.size)
	if state.suspect() {
		c.isolation.suspects++
		c.isolation.tries = state.tries
	} else if c.isolation.suspects == 0 {
		c.isolation.limit = 0 // the next suspect goes out alone again
	}
	if pg.body.Grouped && c.isClient() {
		q.joinGroup(c, pg, i)
	}
}

// readAhead asks for the next pages of a priority level to be read before its consumers need them.
func (d *dispatcher) readAhead(pg *page) {
	const maxPagesAhead = 64
	level, bytes := d.q.levels[pg.priority], d.q.engine.readAheadBytes()
	if len(d.q.reads) > 0 || pg.removed || pg.queue == nil {
		return
	}
	seq, ahead := pg.end(), int64(0)
	for range maxPagesAhead {
		next, gap := level.seek(seq)
		switch {
		case gap != nil:
			d.q.requestRead(pageRead{position{Priority: pg.priority, Seq: max(seq, gap.from)}, bytes})
			return
		case next == nil || ahead >= bytes:
			return
		case next.body == nil && next.ready > 0:
			d.q.requestRead(pageRead{position{Priority: pg.priority, Seq: next.first}, bytes})
			return
		}
		seq, ahead = next.end(), ahead+next.liveBytes
	}
}
