package engine

import "github.com/wagglemq/waggle/store"

// dispatcher is one round of handing a queue's messages to its consumers.
type dispatcher struct {
	q         *queue
	s         *step
	committed store.Ticket
	// needs is the earliest ticket that would let more be delivered.
	needs store.Ticket
	// awaitsWrite means that this round's own writes would.
	awaitsWrite bool
	again       bool
}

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
	sole := q.soleConsumer(policy)
	// A node that was paused or cut off may have been replaced without knowing.
	inDoubt := len(q.consumers) > 0 && q.engine.cluster != nil && !q.engine.cluster.Leading()
	q.reach = 0
	for _, c := range q.consumers {
		c.finding = nothing
		c.standBy(sole != nil && sole != c)
		if c.served = !inDoubt && q.serves(c, sole, policy); c.served && c.keepsGroups() {
			q.reach += c.reach()
		} else if inDoubt || q.frozen() {
			c.finding = pending
		}
		if c.borrower != nil {
			c.borrower.askForOld(d.s.now)
		}
	}
	for rest := q.consumers; len(rest) > 0; {
		size := 1
		for size < len(rest) && rest[size].rank() == rest[0].rank() {
			size++
		}
		d.share(rest[:size])
		if d.offerElsewhere(rest[:size]) {
			for _, c := range rest[size:] {
				c.outranked(rest[0])
			}
		}
		rest = rest[size:]
	}
	for _, c := range q.consumers {
		c.report(d)
	}
	if !q.frozen() {
		d.shed(policy)
		q.callCollector()
	}
	q.sendReturns()
	d.again = d.again || q.regroup
}

// soleConsumer returns the one consumer that an exclusive queue serves, or nil.
// One that holds messages keeps its place, so that two never work at once.
func (q *queue) soleConsumer(policy *Policy) *Consumer {
	var sole *Consumer
	exclusive := policy.Exclusive
	for _, c := range q.consumers {
		exclusive = exclusive || c.exclusive
	}
	if !exclusive {
		return nil
	}
	for _, c := range q.consumers {
		if c.keepsGroups() && (policy.Exclusive || c.exclusive) && (sole == nil || c.precedes(sole)) {
			sole = c
		}
	}
	return sole
}

func (c *Consumer) precedes(other *Consumer) bool {
	switch {
	case (c.held > 0) != (other.held > 0):
		return c.held > 0
	case c.priority != other.priority:
		return c.priority > other.priority
	case c.since != other.since:
		return c.since < other.since
	}
	return c.id < other.id
}

func (q *queue) serves(c, sole *Consumer, policy *Policy) bool {
	switch {
	case q.frozen() || q.orphans > 0 && (policy.Ordered || policy.Exclusive):
		return false
	case c.browser || c.operator:
		return true
	case q.forwarding() || c.collects:
		return c.collects
	}
	return !q.paused && (sole == nil || sole == c) && (!policy.Ordered || q.retrying == 0)
}

// share deals messages to consumers of one rank, one each in turn.
func (d *dispatcher) share(peers []*Consumer) {
	q := d.q
	contenders := d.s.contenders[:0]
	for n := range peers {
		place := (q.turn + n) % len(peers)
		if c := peers[place]; c.served && c.room() > 0 {
			c.place = place
			contenders = append(contenders, c)
		}
	}
	d.s.contenders = contenders
	for len(contenders) > 0 {
		remaining := contenders[:0]
		for _, c := range contenders {
			r, i, result := d.next(c)
			if result == found && c.tooYoung(r, d.s.now) {
				c.finding = found
				continue
			}
			if result == found && !d.exposed(c, r, i) {
				result = pending
			}
			if c.finding = result; result != found {
				continue
			}
			if d.hand(c, r, i); len(peers) > 1 {
				q.turn = c.place + 1
			}
			if c.room() > 0 {
				remaining = append(remaining, c)
			} else {
				d.readAhead(r)
			}
		}
		contenders = remaining
	}
	clear(d.s.contenders)
}

// exposed reports whether a crash would mark the message as redelivered, which
// must be so before a consumer sees it. Marks are written a block ahead.
func (d *dispatcher) exposed(c *Consumer, r *run, i int) bool {
	if !r.durable || c.browser {
		return true
	} else if c.lender != nil && !d.mayLend(c) {
		return false
	} else if !c.keepsGroups() {
		return true // what a move or a collector takes is settled in a transaction, or comes back unseen
	}
	l, seq := d.q.lanes[r.lane], r.first+uint64(i)
	if i >= int(r.exposed) || seq >= l.exposeFrom {
		d.expose(l, seq)
	}
	if i < int(r.exposedSafe) {
		return true
	} else if r.dirty {
		d.awaitsWrite = true
		return false
	} else if r.exposedAt > d.committed {
		d.await(r.exposedAt)
		return false
	}
	r.exposedSafe = r.exposed
	return true
}

func (d *dispatcher) expose(l *lane, seq uint64) {
	end := seq + uint64(max(d.q.reach, 1))
	l.exposeFrom = seq + uint64(d.q.reach/2)
	for _, r := range l.runs[l.runIndex(seq):] {
		if r.first >= end {
			return
		}
		if !r.dirty && r.exposedAt <= d.committed {
			r.exposedSafe = r.exposed
		}
		if count := uint16(min(end, r.end()) - r.first); r.durable && count > r.exposed {
			r.exposed = count
			d.s.touch(r)
			d.s.exposing = append(d.s.exposing, r)
		}
	}
}

// hand puts a message in a consumer's outbox.
func (d *dispatcher) hand(c *Consumer, r *run, i int) {
	q, slot := d.q, &r.slots[i]
	h := handover{run: r, body: r.body, index: uint16(i), tries: slot.tries, inFlight: slot.state == slotHeld || slot.state == slotEnlisted}
	if !c.browser || c.borrower == nil || c.borrower.firstSight(r.body, i) {
		c.outbox = append(c.outbox, h)
		c.outboxBytes += int64(slot.size) + handoverBytes
	}
	if c.browser && r.queue == nil {
		c.schedule.previews = c.schedule.previews[1:]
		return
	} else if c.browser {
		c.scan.cursors[r.lane].seq++
		return
	}
	q.hold(d.s, c, r, i)
	if c.keepsGroups() {
		q.lastDelivery = d.s.now
		if slot.tries > 0 {
			q.counters.Redelivered++
		}
	}
}

func (q *queue) hold(s *step, c *Consumer, r *run, i int) {
	slot := &r.slots[i]
	q.leaveGroup(r, i) // an operator may take one that is backing off
	q.setState(r, i, slotHeld)
	slot.holder, slot.since = c.id, q.engine.stamp(s.now)
	c.held++
	c.heldBytes += int64(slot.size)
	if r.body.grouped && c.keepsGroups() {
		q.joinGroup(c, r, i)
	}
}

// readAhead asks for the next stretch of a lane before its consumers run dry.
func (d *dispatcher) readAhead(r *run) {
	const maxRunsAhead = 64
	l, bytes := d.q.lanes[r.lane], d.q.engine.readAheadBytes()
	if len(d.q.loads) > 0 || r.removed || r.queue == nil {
		return
	}
	seq, ahead := r.end(), int64(0)
	for range maxRunsAhead {
		next, gap := l.seek(seq)
		switch {
		case gap != nil:
			d.q.wantLoad(load{position{r.lane, max(seq, gap.from)}, bytes})
			return
		case next == nil || ahead >= bytes:
			return
		case next.body == nil && next.ready > 0:
			d.q.wantLoad(load{position{r.lane, next.first}, bytes})
			return
		}
		seq, ahead = next.end(), ahead+next.liveBytes
	}
}
