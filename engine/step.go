package engine

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/wagglemq/waggle/store"
)

// step is one atomic change to some queues. It locks them, collects their
// store operations in one batch, and submits that before it unlocks, so the
// store sees each queue's changes in the order in which they happened.
//
// Locks are taken in this order: Conn.mu, Engine.mu, duplicate windows by
// name, queues by id, and last the leaves (a peer, Conn.news, the store).
type step struct {
	engine *Engine
	now    int64
	queues []*queue
	batch  *store.Batch
	dirty  []*run
	// fresh runs become visible, and exposing runs exposed, with the batch.
	fresh, exposing []*run
	released        []claim
	notices         []*notice
	// after runs once the locks are free.
	after []func()

	contenders []*Consumer
	scratch    []byte
	inspector
}

var steps = sync.Pool{New: func() any { return new(step) }}

func (e *Engine) begin() *step {
	s := steps.Get().(*step)
	s.engine, s.now = e, e.nowMillis()
	return s
}

// with runs change as a step on one queue, and returns the ticket of its writes.
func (e *Engine) with(q *queue, change func(*step)) store.Ticket {
	defer crashOnPanic()
	s := e.beginOn(q)
	change(s)
	return s.finish()
}

func (e *Engine) beginOn(q *queue) *step {
	s := e.begin()
	s.queues = append(s.queues, q)
	s.lock()
	return s
}

// crashOnPanic is deferred wherever queues are locked. Connections and HTTP
// requests survive their own panics, but one in a step leaves its queues locked
// and half changed: stuck without a word, where a restart would recover them.
func crashOnPanic() {
	if cause := recover(); cause != nil {
		report := fmt.Sprintf("a fault in the engine: %v\n%s", cause, debug.Stack())
		go func() { panic(report) }()
		select {}
	}
}

// lock locks the queues that have been put in s.queues.
func (s *step) lock() {
	if len(s.queues) > 1 {
		slices.SortFunc(s.queues, func(a, b *queue) int { return cmp.Compare(a.id, b.id) })
		s.queues = slices.Compact(s.queues)
	}
	for _, q := range s.queues {
		q.mu.Lock()
		q.activate()
	}
}

func (s *step) write() *store.Batch {
	if s.batch == nil {
		s.batch = store.NewBatch()
		s.batch.Lazy = true // whoever waits for it hurries it
	}
	return s.batch
}

// touch notes that a run's record must be written.
func (s *step) touch(r *run) {
	if !r.dirty && (r.durable || r.blob != 0 || r.extra != nil) {
		r.dirty = true
		s.dirty = append(s.dirty, r)
	}
}

// commit submits what has changed in the given queues, and returns its ticket or 0.
func (s *step) commit(queues ...*queue) (ticket store.Ticket) {
	for _, r := range s.dirty {
		s.writeRun(r)
	}
	for _, q := range queues {
		if q.countsDirty {
			s.writeCounts(q)
		}
	}
	for _, n := range s.notices {
		n.write(s)
	}
	if s.batch != nil {
		ticket = s.engine.shard.Commit(s.batch)
		s.batch = nil
	}
	for _, n := range s.notices {
		s.after = append(s.after, func() { n.sendOnceSafe(ticket) })
	}
	s.notices = reuse(s.notices)
	for _, r := range s.fresh {
		r.visibleAt, r.exposedAt = ticket, ticket
	}
	for _, r := range s.exposing {
		r.exposedAt = ticket
	}
	for _, q := range queues {
		if q.lastTicket = max(q.lastTicket, ticket); q.pagedOut {
			q.coldAt, q.pagedOut = q.lastTicket, false
		}
	}
	if len(s.released) > 0 {
		s.engine.sweeper.add(s.released, ticket)
	}
	s.dirty, s.fresh, s.exposing = reuse(s.dirty), reuse(s.fresh), reuse(s.exposing)
	s.released = s.released[:0]
	return ticket
}

// finish commits, lets each queue deliver what it now can, and unlocks. It
// returns the ticket of the step's own writes, or 0.
func (s *step) finish() store.Ticket {
	ticket := s.commit(s.queues...)
	for _, q := range s.queues {
		q.advance(s)
		q.mu.Unlock()
	}
	s.end()
	return ticket
}

// leave ends a step that has written nothing, and has made nothing deliverable.
// A dispatch would find that out too, by looking at each of the queue's consumers.
func (s *step) leave() {
	for _, q := range s.queues {
		q.mu.Unlock()
	}
	s.end()
}

// end recycles a step whose queues are unlocked, and does what waited for that.
func (s *step) end() {
	after := s.after
	s.queues, s.after, s.engine, s.inspector = reuse(s.queues), nil, nil, inspector{}
	steps.Put(s)
	for _, work := range after {
		work()
	}
}

// advance does all that the queue's state allows, and arranges to be called
// again when more is possible.
func (q *queue) advance(s *step) {
	e := q.engine
	q.sendReturns()
	for again := !e.closing.Load(); again; {
		q.runErrands(s)
		q.meetDeadlines(s)
		s.commit(q) // what the errands enqueued needs its ticket before it is offered
		d := dispatcher{q: q, s: s, committed: e.shard.Committed()}
		d.run()
		q.trimIfLarge(s)
		if ticket := s.commit(q); d.awaitsWrite {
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
	q.startChores(s.now)
	q.setTimer(s.now)
}

// deadline is when time alone next changes something.
func (q *queue) deadline() int64 {
	at := q.lendingDeadline()
	if len(q.backoffs) > 0 {
		at = min(at, q.backoffs[0].due)
	}
	if q.frozen() {
		return at
	}
	at = min(at, q.sweepAt, q.compactAt)
	if !q.working {
		at = min(at, q.expiryFrom.time, q.dueFrom.time)
	}
	return at
}

func (q *queue) meetDeadlines(s *step) {
	q.endBackoffs(s)
	if q.frozen() {
		return
	}
	if q.sweepAt <= s.now {
		q.sweep(s)
	}
	if q.compactAt <= s.now {
		q.compactSparse(s)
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
		q.engine.tasks.run(func() { q.engine.with(q, func(*step) { q.timerAt = 0 }) })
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
