package engine

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/wagglemq/waggle/store"
)

// Op numbers a connection's sends, commits and barriers from 1, without gaps.
type Op uint64

// Failure is an operation that was refused.
type Failure struct {
	Op  Op
	Err error
}

// queuedOp is a send or a commit that has been flushed. A connection's operations run in order, and
// they queue up only behind one that waits for room in a full queue.
type queuedOp struct {
	batch *sendBatch
	tx    *Tx
	// upTo is set on an entry that has neither a batch nor a transaction. It finishes all operations up to that one.
	upTo    Op
	barrier bool

	waitsOn      *queue
	waitingSince time.Time
}

// commitWait says that the operations up to op are finished once ticket is safe, and as many of the
// connection's publications as ownerWaits counts have been placed.
type commitWait struct {
	op         Op
	ticket     store.Ticket
	ownerWaits uint64
}

// pendingSettlement waits for Flush.
type pendingSettlement struct {
	settlement
	tx *Tx
	// following counts the next messages of the page that are accepted with this one.
	following uint16
}

// continuesWith reports whether an acceptance of ref is the next in the run.
func (st *pendingSettlement) continuesWith(ref Ref, onRollback Outcome, tx *Tx) bool {
	return ref.page == st.ref.page && ref.index == st.ref.index+st.following+1 && ref.remote == nil &&
		ref.consumer == st.ref.consumer && st.outcome == Accept && onRollback == st.onRollback && tx == st.tx
}

const fullQueueRetry = 20 * time.Millisecond

// Settle records an outcome; Flush applies it.
func (c *Conn) Settle(ref Ref, outcome Outcome) { c.settle(ref, outcome, Keep, nil) }

func (c *Conn) settle(ref Ref, outcome, onRollback Outcome, tx *Tx) {
	if ref.consumer == nil || ref.consumer.isBrowser() {
		return
	}
	if hook := c.hooks.Settle; hook != nil && !ref.consumer.isOperator() {
		if hook(c.Info(), ref.consumer.queue.def.Name, ref.consumer.idOf(ref, tx == nil || onRollback != Keep || outcome == Accept), outcome) != nil {
			outcome = Fail
		}
	}
	if last := len(c.settlements) - 1; last >= 0 && outcome == Accept && c.settlements[last].continuesWith(ref, onRollback, tx) {
		c.settlements[last].following++
		return
	}
	c.settlements = append(c.settlements, pendingSettlement{settlement: settlement{ref: ref, outcome: outcome, onRollback: onRollback}, tx: tx})
}

// Barrier returns an operation that finishes once everything before it,
// settlements, new subscriptions and Unsubscribe included, is durable. It
// takes effect at the next Flush, so one for each frame is cheap.
func (c *Conn) Barrier() Op {
	c.lastOp++
	c.barriers = append(c.barriers, c.lastOp)
	return c.lastOp
}

// Flush applies the sends and settlements so far. Call it after each read, and after settling on the
// write side. It is cheap when there is nothing to do. It blocks for a bounded time while the disk, or
// the owner of a queue, is behind.
func (c *Conn) Flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flush()
}

func (c *Conn) flush() { c.flushWith(nil) }

// flushWith also commits tx, if there is one, as the last operation.
func (c *Conn) flushWith(tx *Tx) {
	if len(c.settlements) > 0 {
		c.applySettlements()
	}
	if c.flushedOp == c.lastOp && len(c.builders.list) == 0 {
		return
	}
	if len(c.builders.list) > 0 {
		c.engine.shard.Throttle()
	}
	waiting := len(c.queued) > 0
	var few [4]*sendBatch
	for _, batch := range c.builders.seal(few[:0]) {
		if batch.tx != nil {
			batch.tx.add(batch)
		} else {
			c.queued = append(c.queued, queuedOp{batch: batch})
		}
	}
	if tx != nil {
		c.queued = append(c.queued, queuedOp{tx: tx})
	}
	c.queued = append(c.queued, queuedOp{upTo: c.lastOp, barrier: len(c.barriers) > 0})
	for i := 0; c.closed && i < len(c.barriers); i++ {
		// Closing has requeued the unacknowledged messages, so no receipt may claim that they are gone.
		c.refused = append(c.refused, Failure{c.barriers[i], c.closedError()})
	}
	c.failures = append(c.failures, c.refused...)
	c.flushedOp, c.sendMillis, c.refused, c.barriers = c.lastOp, 0, reuse(c.refused), c.barriers[:0]
	switch {
	case c.closed:
		c.abandonQueued()
	case waiting:
		c.stageQueued()
	default:
		c.runQueued()
	}
}

func (c *Conn) applySettlements() {
	for rest := c.settlements; len(rest) > 0; {
		q := rest[0].ref.consumer.queue
		count := 1
		for count < len(rest) && rest[count].ref.consumer.queue == q {
			count++
		}
		c.ticket = max(c.ticket, c.engine.updateQueue(q, func(u *update) {
			for n := range count {
				st := &rest[n]
				for range st.following + 1 {
					c.applySettlement(u, q, st)
					st.ref.index++
				}
			}
		}))
		rest = rest[count:]
	}
	c.settlements = reuse(c.settlements)
}

func (c *Conn) applySettlement(u *update, q *queue, st *pendingSettlement) {
	ref, tx := st.ref, st.tx
	switch {
	case ref.status() != statusUnacked && tx != nil:
		tx.markRollbackOnlyLocked(cmp.Or(ref.consumer.err, Errorf(TransactionFailed, "a message was acknowledged after its consumer had closed")))
	case ref.status() != statusUnacked:
		// The broker has taken the message back, so no receipt may claim that it is gone.
		for _, op := range c.barriers {
			if err := ref.consumer.err; err != nil && CodeOf(err) != Deleted {
				c.refused = append(c.refused, Failure{op, err})
			}
		}
	case tx != nil && tx.err != nil:
		q.settle(u, ref, st.onRollback)
	case tx != nil:
		c.noteSettlement(u, &st.settlement)
		ref.setInTransaction(true)
		tx.enlist(st.settlement, u.now)
	default:
		c.noteSettlement(u, &st.settlement)
		q.settle(u, ref, st.outcome)
	}
}

// noteSettlement learns what a client's settlement says about its consumer.
func (c *Conn) noteSettlement(u *update, st *settlement) {
	ref := st.ref
	switch st.outcome {
	case Release, Return, Skip:
	case Decline:
		// A client stops its consumers for a rollback, and then gives back the prefetch that it never read.
		unread := ref.consumer.allowed == 0 && c.rolledBackAt >= ref.since()
		if unread || ref.remote != nil && !c.engine.usesOwners() {
			st.outcome = Release
		}
	default:
		ref.consumer.window.noteSettled(u.now, ref.since())
	}
}

func (c *Conn) runQueued() {
	done := 0
	for ; done < len(c.queued); done++ {
		op := &c.queued[done]
		if op.batch == nil && op.tx == nil {
			c.finishUpTo(op)
			continue
		}
		err := c.runOp(op)
		if errors.Is(err, errSplit) {
			var singles []*sendBatch
			if singles, err = op.batch.split(c.engine); err == nil {
				ops := make([]queuedOp, len(singles))
				for n, single := range singles {
					ops[n].batch = single
				}
				c.queued = slices.Insert(c.queued, done+1, ops...)
				continue
			}
		}
		if _, waits := errors.AsType[*waitError](err); waits {
			break
		} else if err != nil {
			c.failOp(op, err)
		}
	}
	rest := copy(c.queued, c.queued[done:])
	clear(c.queued[rest:])
	c.queued = c.queued[:rest]
	if rest > 0 {
		c.finishBeforeWaiting()
		c.stageQueued()
		c.retry = time.AfterFunc(fullQueueRetry, c.retryQueued)
	}
}

func (c *Conn) runOp(op *queuedOp) error {
	e := c.engine
	p := publication{mayWait: true}
	if !c.internal {
		p.client = c
	}
	if op.tx != nil {
		if op.tx.err != nil {
			return op.tx.err
		}
		p.batches, p.settlements = op.tx.batches, op.tx.settlements
		p.lossless, p.mayWait = op.tx.lossless, !op.tx.neverWaits
		if len(op.tx.writes) > 0 {
			p.alsoWrite = op.tx.writeExtras
		}
	} else {
		p.batches, p.maySplit = []*sendBatch{op.batch}, op.batch.count > 1
		p.lossless = c.lossless
	}
	ticket, err := e.publish(&p)
	if full, waits := errors.AsType[*waitError](err); waits {
		if op.waitsOn == nil {
			op.waitingSince = e.now()
			op.setWaiting(full.queue)
		}
		if e.now().Sub(op.waitingSince) < full.limit {
			return err
		}
		// The later sends to the same queue have waited as long, so they do not start a wait of their own.
		for n := range c.queued {
			if later := &c.queued[n]; later.batch != nil && later.waitsOn == nil && later.batch.to.queue == full.queue &&
				later.batch.arrived <= op.waitingSince.UnixMilli() {
				later.waitingSince = op.waitingSince
				later.setWaiting(full.queue)
			}
		}
		p.mayWait = false
		ticket, err = e.publish(&p)
	}
	op.setWaiting(nil)
	c.ticket, c.sentTicket = max(c.ticket, ticket), max(c.sentTicket, ticket)
	if err == nil && op.tx != nil {
		op.tx.end()
	}
	return err
}

func (op *queuedOp) setWaiting(q *queue) {
	if op.waitsOn != nil {
		op.waitsOn.waitingSends.Add(-1)
	}
	op.waitsOn = q
	if q != nil {
		q.waitingSends.Add(1)
	}
}

func (c *Conn) failOp(queued *queuedOp, why error) {
	queued.setWaiting(nil)
	if queued.tx != nil {
		queued.tx.abort(why)
		queued.tx.end()
		queued.tx.failure = queued.tx.err
		c.failures = append(c.failures, Failure{queued.tx.commitOp, queued.tx.err})
		return
	}
	c.engine.discard(queued.batch)
	for _, op := range queued.batch.ops {
		c.failures = append(c.failures, Failure{op, why})
	}
}

// finishBeforeWaiting lets the operations before the first waiting send be confirmed.
func (c *Conn) finishBeforeWaiting() {
	first := c.flushedOp + 1
	for _, j := range c.queued {
		if j.tx != nil {
			first = min(first, j.tx.commitOp)
		} else if j.batch != nil {
			first = min(first, j.batch.ops[0])
		}
	}
	c.finishUpTo(&queuedOp{upTo: first - 1, barrier: true})
}

// stageQueued moves the waiting sends from memory to the store.
func (c *Conn) stageQueued() {
	u := c.engine.begin()
	for _, j := range c.queued[1:] {
		if j.batch != nil {
			j.batch.stage(u)
		}
	}
	u.finish()
}

func (c *Conn) retryQueued() {
	c.engine.tasks.run(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.runQueued()
	})
}

func (c *Conn) abandonQueued() {
	if c.retry != nil {
		c.retry.Stop()
	}
	for n := range c.queued {
		if op := &c.queued[n]; op.batch != nil || op.tx != nil {
			c.failOp(op, c.closedError())
		} else {
			c.finishUpTo(op)
		}
	}
	c.queued = nil
}

func (c *Conn) finishUpTo(op *queuedOp) {
	if op.upTo <= c.waitedOp {
		return
	}
	// Only a barrier waits for acknowledgements, which may otherwise linger to share an fsync.
	ticket := c.sentTicket
	if op.barrier {
		ticket = c.ticket
	}
	var waiter store.Waiter = (*confirmation)(c)
	if len(c.commitWaits) == 0 && !c.internal {
		waiter = (*loneConfirmation)(c)
	}
	c.waitedOp, c.commitWaits = op.upTo, append(c.commitWaits, commitWait{op.upTo, ticket, c.ownerWaits.count()})
	if !c.engine.shard.Notify(ticket, waiter) {
		c.wake()
	}
}

type confirmation Conn

func (c *confirmation) Committed() { c.wake() }

// loneConfirmation is that of a connection which waits for nothing else, and so is a [store.Sender].
type loneConfirmation Conn

func (c *loneConfirmation) Committed()            { c.wake() }
func (c *loneConfirmation) Visits() *store.Visits { return &c.visits }

// Progress returns the operation up to which all have finished, and appends
// the refused ones among them, in order and once each.
func (c *Conn) Progress(failures []Failure) (Op, []Failure) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.engine.panicked.Load() {
		// An operation that the panic cut short must not pass for finished.
		return c.doneOp, failures
	}
	committed, placed, finished := c.engine.shard.Committed(), c.ownerWaits.advance(), 0
	for _, wait := range c.commitWaits {
		if wait.ticket > committed || wait.ownerWaits > placed {
			break
		}
		c.doneOp = wait.op
		finished++
	}
	c.commitWaits = c.commitWaits[:copy(c.commitWaits, c.commitWaits[finished:])]
	if len(c.failures) > 0 {
		slices.SortStableFunc(c.failures, func(a, b Failure) int { return cmp.Compare(a.Op, b.Op) })
		c.failures = slices.CompactFunc(c.failures, func(a, b Failure) bool { return a.Op == b.Op })
		for ; len(c.failures) > 0 && c.failures[0].Op <= c.doneOp; c.failures = c.failures[1:] {
			failures = append(failures, c.failures[0])
		}
	}
	return c.doneOp, failures
}
