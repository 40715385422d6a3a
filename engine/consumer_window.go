package engine

import (
	"math"

	"github.com/wagglemq/waggle/engine/api"
)

// window limits how many messages a client's consumer may have unacknowledged,
// so that it takes about what it can finish soon and leaves the rest to others.
// Its credit is only a ceiling. Messages in an open transaction do not count.
//
// Settlements are counted in periods. A period starts with a settlement and
// lasts for the horizon, and the window is a little more than the count of this
// period or the last. That one rule fits a steady consumer, whose count is its
// rate times the horizon, and one that settles in batches, whose count is its
// batch. It also doubles a new consumer's window with each round trip.
//
// A consumer that waits for more messages before it settles any would stall. So
// a window that stays full with no settlement is doubled on a timer. Where the
// backlog is deep, it need not wait for that: see [window.noteBacklog].
type window struct {
	on bool
	// backlogShare is the window of a consumer that has settled nothing yet, if it is above firstWindow.
	backlogShare int64
	// leastReady is the smallest backlog that it has been told of, plus one; 0 before the first.
	leastReady int64
	// seen counts the unacknowledged messages that the client has reported as read; see [Consumer.NoteSeen].
	seen int64

	periodStart, count, previousCount int64
	// fastestMillis is the shortest time that it took to settle a message, plus one; 0 before the first.
	fastestMillis int64
	// pauseMillis is the time between the last settlement of one period and the first of the next.
	progressAt, pauseMillis int64

	// parked counts the messages that it held through a stall, which were delivered
	// before parkedBefore. They are added to the window until they are settled.
	parked, parkedBefore int64
	// extra widens the window from a stall until the next settlement.
	extra int64
	// widenAt is when a full window is doubled, or 0 if it is not full.
	widenAt int64

	// batch is remembered from a consumer that settled many messages at once after
	// a stall. stalledWith is how many were parked when the period began.
	batch, stalledWith int64
	// burst counts the settlements since the last dispatch, and singles how often
	// there was just one while it held more: such a consumer does not wait for a batch.
	burst, singles int
	// nearlyFull makes a window with little room count as full; see [refillShare]. It is stored,
	// and not worked out at each use, so that a dispatch which has begun to refill the window fills it.
	nearlyFull bool
}

const (
	firstWindow = 4
	// backlogShares is how many times as many consumers as there are now must still find work after the first windows.
	backlogShares = 256
	// A new consumer that is alone may have this share of what has come since it attached, up to maxLoneShare.
	loneShares, maxLoneShare = 4, 128
	// horizonMillis is the least length of a period. For a distant or slow
	// consumer it is twice the shortest time from a delivery to its settlement.
	horizonMillis = 200
	// A full window is doubled after one of these times. It is shorter for a lone
	// consumer, and much longer for one that is known to settle single messages.
	loneStallMillis, stallMillis, singlesStallMillis = 250, 500, 2000
	loneReviewMillis                                 = 20
	provenSingles                                    = 3
	// A consumer that settles single messages gets more only once 1/refillShare of its window is free. It has
	// work enough until then, and each settlement would otherwise cause a write of one message.
	refillShare = 8
)

// inWindow counts the messages that take room in the consumer's window.
func (c *Consumer) inWindow() int64 { return max(c.unacked-c.inTransaction-c.window.seen, 0) }

// limits reports whether the window applies now. It never holds back a drain or a client that pulls one message at a time.
func (w *window) limits(c *Consumer) bool { return w.on && !c.draining && c.peakCredit > 1 }

func (w *window) measured() int64 {
	if w.fastestMillis == 0 {
		return max(firstWindow, w.backlogShare)
	}
	count := max(w.count, w.previousCount, w.batch)
	return count + count/4 + 2
}

func (w *window) size() int64 { return w.parked + max(w.measured(), w.extra) }

// noteBacklog is told how many messages are ready for each consumer of the queue.
// A small part of a deep backlog is missed by nobody, so a new consumer may have it.
// One that is alone may have more of a backlog that grows while it waits, because it may be waiting for a batch.
func (w *window) noteBacklog(c *Consumer, readyEach int64) {
	if w.leastReady == 0 || readyEach < w.leastReady {
		w.leastReady = readyEach + 1
	}
	w.backlogShare = readyEach / backlogShares
	if c.alone() {
		w.backlogShare = max(w.backlogShare, min((readyEach+1-w.leastReady)/loneShares, maxLoneShare))
	}
}

// alone reports whether no other consumer seems to want the same messages: there is none, or it alone selects one value of a field.
func (c *Consumer) alone() bool {
	return c.queue.clients <= 1 || c.scan != nil && c.scan.indexed && c.scan.key.private == 0 && c.scan.users == 1
}

// readyEach is how many messages are ready in this shard for each of the queue's consumers.
func (q *queue) readyEach() int64 { return q.byStatus[statusReady] / int64(max(q.clients, 1)) }

// room is how many more messages the window lets the consumer have.
func (w *window) room(c *Consumer) int64 {
	if !w.limits(c) {
		return math.MaxInt32
	} else if w.nearlyFull {
		return 0
	}
	return w.size() - c.inWindow()
}

// noteIfNearlyFull runs before and after each dispatch, so that a consumer which would take nothing is never listed as idle.
// A consumer with a fetcher is left out, because its room is also promised to other shards.
func (w *window) noteIfNearlyFull(c *Consumer) {
	room := w.size() - c.inWindow()
	w.nearlyFull = w.singles == provenSingles && c.fetcher == nil && room > 0 && room < w.measured()/refillShare
}

// noteSettled counts the settlement of a message that was delivered at since, unless its reading was counted.
func (w *window) noteSettled(now, since int64) {
	if w.seen > 0 {
		w.seen--
		return
	}
	w.burst++
	w.noteProgress(now, since)
}

func (w *window) noteSeen(now, count int64) {
	for range count {
		w.seen++
		// The client reads in order, so parked messages come first. Their delivery time is not known here.
		w.parked = max(w.parked-1, 0)
		w.noteProgress(now, now)
	}
}

// noteProgress counts a sign that the consumer has dealt with a message that was delivered at since.
func (w *window) noteProgress(now, since int64) {
	// A delivery's time is rounded down to a stamp, which must not pass for slowness.
	if took := max(now-since-stampMillis, 0) + 1; w.fastestMillis == 0 || took < w.fastestMillis {
		w.fastestMillis = took
	}
	if now-w.periodStart > max(horizonMillis, 2*w.fastestMillis) {
		if w.progressAt != 0 {
			w.pauseMillis = now - w.progressAt
		}
		w.periodStart, w.previousCount, w.count, w.stalledWith = now, w.count, 0, w.parked
	}
	w.count++
	if w.parked > 0 && since < w.parkedBefore {
		w.parked--
	}
	w.progressAt, w.extra, w.widenAt = now, 0, 0
}

// review runs before each dispatch. It learns from the settlements since the last one, and widens a stalled window.
func (w *window) review(c *Consumer, now int64, on bool) {
	w.on, w.seen = on, min(w.seen, c.unacked-c.inTransaction)
	w.parked = min(w.parked, c.inWindow())
	if w.burst == 1 && c.inWindow() > 0 {
		w.singles = min(w.singles+1, provenSingles)
	}
	switch {
	case w.singles == provenSingles:
		w.batch = 0
	case w.stalledWith > 0 && w.count > w.stalledWith/2:
		w.batch = max(w.batch, min(w.count, 2*w.stalledWith))
	}
	w.burst = 0
	if w.widenAt == 0 || now < w.widenAt {
		return
	}
	w.widenAt = 0
	// A client that has not even read what it was given gains nothing from more.
	if len(c.outbox) == 0 {
		w.parked, w.extra = c.inWindow(), c.inWindow()
		w.parkedBefore = now - loneStallMillis/2
	}
}

// arm runs after each dispatch. It returns when the window may be widened, or never.
func (w *window) arm(c *Consumer, d *dispatcher) int64 {
	switch {
	case w.room(c) > 0 || c.credit() <= 0:
		w.widenAt = 0
		return never
	case w.widenAt != 0:
	case w.singles == provenSingles:
		w.widenAt = d.update.now + max(singlesStallMillis, 4*min(w.pauseMillis, w.fastestMillis))
	case !c.alone():
		w.widenAt = d.update.now + stallMillis
	default:
		w.widenAt = d.update.now + loneStallMillis
	}
	if now := d.update.now; w.fastestMillis == 0 && now-c.since < loneStallMillis && c.alone() {
		return min(w.widenAt, now+loneReviewMillis) // among many consumers it sleeps, and would not see the backlog grow
	}
	return w.widenAt
}

// describe returns the window's size and the reason for it, or nothing if it does not apply.
func (w *window) describe(c *Consumer) (int64, api.WindowReason) {
	size := w.size()
	if w.nearlyFull {
		size = c.inWindow() // it counts as full, and is shown so
	}
	switch {
	case c.shortOfMemory:
		return c.inWindow(), api.WindowMemory
	case !w.limits(c):
		return 0, ""
	case w.parked > 0:
		return size, api.WindowStalled
	case w.fastestMillis == 0:
		return size, api.WindowNew
	case w.batch > 1 && w.batch >= max(w.count, w.previousCount):
		return size, api.WindowBatch
	}
	return size, api.WindowRate
}

// usesWindows reports whether the queue's consumers could take messages from each other.
func (q *queue) usesWindows(policy *Policy, sole *Consumer) bool {
	oneConsumer := sole != nil || q.filter != nil && !q.def.Binding.Shared
	return policy.FairDispatch && !oneConsumer && q.conn == nil
}

// blockedByWindow reports whether the consumer has credit that only its window keeps it from using.
func (c *Consumer) blockedByWindow() bool {
	if c.proxy != nil {
		return c.proxy.push.active && c.proxy.push.windowed && c.credit() <= 0
	}
	return c.credit() > 0 && c.window.room(c) <= 0
}

// NoteSeen says that the client's application has read this many more messages,
// which it will settle later. They leave the window as if they had been settled.
func (c *Consumer) NoteSeen(count int64) {
	if c.union != nil {
		c.union.noteSeen(count)
		return
	}
	c.queue.engine.updateQueue(c.queue, func(u *update) {
		c.window.noteSeen(u.now, min(count, c.inWindow()))
		c.wake()
	})
}
