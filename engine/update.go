package engine

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/wagglemq/waggle/store"
)

// update is one atomic change to some queues. It locks them, collects their store operations in one
// batch, and submits that before it unlocks. So the store sees each queue's changes in the order in
// which they happened.
//
// Locks are taken in this order: Conn.mu, Engine.mu, dedup caches by name, queues by id, and last the
// locks under which no queue is touched (a peer's, Conn.events and the store's).
type update struct {
	engine *Engine
	now    int64
	queues []*queue
	batch  *store.Batch
	dirty  []*page
	// The pages in added can be delivered once the batch is committed. Those in marking have had more
	// messages marked as possibly delivered.
	added, marking []*page
	released       []blobRef
	remoteAcks     []*remoteAck
	history        []historyWriter
	// after is work to do once the queues are unlocked.
	after []func()

	candidates []*Consumer
	scratch    []byte
	inspector
}

var updatePool = sync.Pool{New: func() any { return new(update) }}

// begin starts an update of the given queues. More may be added to u.queues before it runs.
func (e *Engine) begin(queues ...*queue) *update {
	u := updatePool.Get().(*update)
	u.engine, u.now, u.queues = e, e.nowMillis(), append(u.queues, queues...)
	return u
}

// updateQueue applies a change to one queue, and returns the ticket of its writes.
func (e *Engine) updateQueue(q *queue, change func(*update)) store.Ticket {
	u := e.begin(q)
	return u.run(func() bool {
		change(u)
		return true
	})
}

// dispatch lets a queue deliver what it can, after something outside it has changed.
func (e *Engine) dispatch(q *queue) { e.updateQueue(q, func(*update) {}) }

func (u *update) write() *store.Batch {
	if u.batch == nil {
		u.batch = store.NewBatch()
		u.batch.Lazy = true // the batch may wait to share an fsync, until someone waits for it
	}
	return u.batch
}

// markDirty notes that a page's record must be written.
func (u *update) markDirty(pg *page) {
	if !pg.dirty && (pg.durable || pg.blob != 0 || pg.extra != nil) {
		pg.dirty = true
		u.dirty = append(u.dirty, pg)
	}
}

// commit submits what has changed in the given queues, and returns its ticket or 0.
func (u *update) commit(queues ...*queue) (ticket store.Ticket) {
	for _, pg := range u.dirty {
		u.writePage(pg)
	}
	for _, q := range queues {
		if q.countsDirty {
			u.writeCounts(q)
		}
	}
	for _, ack := range u.remoteAcks {
		ack.write(u)
	}
	if len(u.history) > 0 {
		u.writeHistory()
	}
	if u.batch != nil {
		ticket = u.engine.shard.Commit(u.batch)
		u.batch = nil
	}
	for _, ack := range u.remoteAcks {
		u.after = append(u.after, func() { ack.sendOnceSafe(ticket) })
	}
	u.remoteAcks = reuse(u.remoteAcks)
	for _, pg := range u.added {
		pg.visibleAt, pg.markedAt = ticket, ticket
	}
	for _, pg := range u.marking {
		pg.markedAt = ticket
	}
	for _, q := range queues {
		q.lastTicket = max(q.lastTicket, ticket)
		if q.pagedOut {
			q.pagedOutAt, q.pagedOut = q.lastTicket, false
		}
	}
	if len(u.released) > 0 {
		u.engine.sweeper.add(u.released, ticket)
	}
	u.dirty, u.added, u.marking = reuse(u.dirty), reuse(u.added), reuse(u.marking)
	u.released = u.released[:0]
	return ticket
}

// run locks the update's queues and calls change. It then submits the writes,
// lets each queue deliver what it now can, and unlocks. It returns the ticket of
// change's writes, or 0.
//
// change may return false if it has written nothing and made nothing deliverable.
// That saves the dispatch, which would look at each of the queue's consumers.
func (u *update) run(change func() (dispatch bool)) store.Ticket {
	ticket, completed := u.runLocked(change)
	if !completed {
		return 0
	}
	after := u.after
	u.queues, u.after, u.engine, u.inspector = reuse(u.queues), nil, nil, inspector{}
	updatePool.Put(u)
	for _, work := range after {
		work()
	}
	return ticket
}

// An update of manyQueues unlocks them all once its writes are submitted, and locks each again for its dispatch.
// Otherwise the writers of a topic's connections would all be blocked meanwhile, and each holds a buffer.
// Another update that comes in between does the waiting work in its own dispatch. Nothing else may drop
// that work, so [queue.dispatchesDue] keeps the queue active.
const manyQueues = 16

func (u *update) runLocked(change func() bool) (ticket store.Ticket, completed bool) {
	if len(u.queues) > 1 {
		slices.SortFunc(u.queues, func(a, b *queue) int { return cmp.Compare(a.id, b.id) })
		u.queues = slices.Compact(u.queues)
	}
	for _, q := range u.queues {
		q.mu.Lock()
		q.activate()
	}
	locked := u.queues
	defer func() {
		if !completed {
			u.engine.failOnPanic(recover())
			for _, q := range locked {
				q.mu.Unlock()
			}
		}
	}()
	dispatch := change()
	if dispatch {
		ticket = u.commit(u.queues...)
	}
	oneAtATime := dispatch && len(u.queues) >= manyQueues
	if oneAtATime {
		for _, q := range u.queues {
			q.dispatchesDue++
			q.mu.Unlock()
		}
	}
	for n, q := range u.queues {
		locked = u.queues[n:]
		if oneAtATime {
			locked = locked[:1]
			q.mu.Lock()
			q.dispatchesDue--
		}
		if dispatch {
			q.makeProgress(u)
		}
		if u.engine.checksInvariants {
			q.checkInvariants()
		}
		q.mu.Unlock()
	}
	return ticket, true
}

// finish submits the writes of an update that changes no queue, and returns their ticket or 0.
func (u *update) finish() store.Ticket { return u.run(func() bool { return true }) }

// makeProgress does all that the queue's state allows: deferred work, what is due by time, and a
// dispatch. It repeats while a round makes more possible. It then arranges to be called again by the
// commit, the background task or the timer that the queue waits for.
func (q *queue) makeProgress(u *update) {
	e := q.engine
	q.sendRequeues()
	for again := !e.closing.Load(); again; {
		q.runDeferred(u)
		q.meetDeadlines(u)
		u.commit(q) // pages that the deferred work enqueued need their ticket before they are dispatched
		d := dispatcher{q: q, update: u, committed: e.shard.Committed()}
		d.run()
		q.trimIfLarge(u)
		ticket := u.commit(q)
		if d.awaitsWrite {
			d.await(ticket)
		}
		again = d.again
		if d.needs != 0 && (q.awaited == 0 || d.needs < q.awaited) {
			if e.shard.Notify(d.needs, q) {
				q.awaited = d.needs
			} else {
				again = true
			}
		}
	}
	q.reviewOwnerWaits()
	q.startTasks(u.now)
	q.startRepeats()
	q.setTimer(u.now)
}

// deadline returns the next time at which the queue has something to do by itself.
func (q *queue) deadline() int64 {
	at := min(q.reviewAt, q.remoteDeadline(), q.backoffs.next())
	if q.recovering() {
		return at
	}
	at = min(at, q.expireAt, q.compactAt)
	if !q.working {
		at = min(at, q.expiryFrom.time, q.dueFrom.time)
	}
	return at
}

func (q *queue) meetDeadlines(u *update) {
	q.endBackoffs(u)
	if q.recovering() {
		return
	}
	if q.expireAt <= u.now {
		q.expireInMemory(u)
	}
	if q.compactAt <= u.now {
		q.compactSparse(u)
	}
}

// maxTimerMillis keeps a far deadline from overflowing a Duration, and bounds
// the harm of a wall clock that jumps.
const maxTimerMillis = 60_000

func (q *queue) setTimer(now int64) {
	at := q.deadline()
	if at == never || q.engine.closing.Load() || q.timerAt > now && q.timerAt <= at {
		return
	}
	q.timerAt = now + min(max(at-now, 1), maxTimerMillis)
	wait := time.Duration(q.timerAt-now) * time.Millisecond
	if q.timer != nil {
		q.timer.Reset(wait)
		return
	}
	q.timer = time.AfterFunc(wait, func() {
		q.engine.tasks.run(func() { q.engine.updateQueue(q, func(*update) { q.timerAt = 0 }) })
	})
}

// reuse empties a slice without keeping what it pointed to alive, and lets a very large one go.
func reuse[T any](items []T) []T {
	if cap(items) > 4096 {
		return nil
	}
	clear(items)
	return items[:0]
}
