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

// job is a send or a commit that has been flushed. Jobs run in order, and
// queue up only behind one that waits for room in a full queue.
type job struct {
	parcel *parcel
	tx     *Tx
	// upTo, on a job with neither, finishes the operations up to there.
	upTo    Op
	barrier bool

	waitsOn      *queue
	waitingSince time.Time
}

// mark says that the operations up to op are finished once ticket is safe.
type mark struct {
	op     Op
	ticket store.Ticket
}

type pendingSettlement struct {
	settlement
	tx *Tx
}

const fullQueueRetry = 20 * time.Millisecond

// Settle records an outcome; Flush applies it.
func (c *Conn) Settle(ref Ref, outcome Outcome) { c.settle(ref, outcome, Keep, nil) }

func (c *Conn) settle(ref Ref, outcome, onRollback Outcome, tx *Tx) {
	if ref.consumer == nil || ref.consumer.browser {
		return
	}
	if hook := c.hooks.Settle; hook != nil && !ref.consumer.operator {
		if hook(&c.info, ref.consumer.queue.def.Name, ref.consumer.idOf(ref, tx == nil || onRollback != Keep || outcome == Accept), outcome) != nil {
			outcome = Fail
		}
	}
	c.settlements = append(c.settlements, pendingSettlement{settlement{ref, outcome, onRollback}, tx})
}

// Barrier returns an operation that finishes once everything before it,
// settlements, new subscriptions and Unsubscribe included, is durable. It
// takes effect at the next Flush, so one for each frame is cheap.
func (c *Conn) Barrier() Op {
	c.lastOp++
	c.barriers = append(c.barriers, c.lastOp)
	return c.lastOp
}

// Flush applies the sends and settlements so far. Call it after each read, and
// after settling on the write side. It is cheap when there is nothing to do, and
// blocks only while the disk is behind.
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
	if c.flushedOp == c.lastOp && len(c.drafts.list) == 0 {
		return
	}
	if len(c.drafts.list) > 0 {
		c.engine.shard.Throttle()
	}
	waiting := len(c.jobs) > 0
	var few [4]*parcel
	for _, p := range c.drafts.seal(few[:0]) {
		if p.tx != nil {
			p.tx.add(p)
		} else {
			c.jobs = append(c.jobs, job{parcel: p})
		}
	}
	if tx != nil {
		c.jobs = append(c.jobs, job{tx: tx})
	}
	c.jobs = append(c.jobs, job{upTo: c.lastOp, barrier: len(c.barriers) > 0})
	for i := 0; c.closed && i < len(c.barriers); i++ {
		// Closing took back what was held, so no receipt may say that it is gone.
		c.refused = append(c.refused, Failure{c.barriers[i], c.closedError()})
	}
	c.failures = append(c.failures, c.refused...)
	c.flushedOp, c.sendMillis, c.refused, c.barriers = c.lastOp, 0, reuse(c.refused), c.barriers[:0]
	switch {
	case c.closed:
		c.abandonJobs()
	case waiting:
		c.stageJobs()
	default:
		c.runJobs()
	}
}

func (c *Conn) applySettlements() {
	defer crashOnPanic()
	for rest := c.settlements; len(rest) > 0; {
		q := rest[0].ref.consumer.queue
		s := c.engine.beginOn(q)
		for ; len(rest) > 0 && rest[0].ref.consumer.queue == q; rest = rest[1:] {
			c.applySettlement(s, q, &rest[0])
		}
		c.ticket = max(c.ticket, s.finish())
	}
	c.settlements = reuse(c.settlements)
}

func (c *Conn) applySettlement(s *step, q *queue, st *pendingSettlement) {
	ref, tx := st.ref, st.tx
	switch {
	case ref.state() != slotHeld && tx != nil:
		tx.spoilLocked(cmp.Or(ref.consumer.err, Errorf(TransactionFailed, "a message was acknowledged after its consumer had closed")))
	case ref.state() != slotHeld:
		// The broker took the message back, so no receipt may say that it is gone.
		for _, op := range c.barriers {
			if err := ref.consumer.err; err != nil && CodeOf(err) != Deleted {
				c.refused = append(c.refused, Failure{op, err})
			}
		}
	case tx != nil && tx.err != nil:
		q.settle(s, ref, st.onRollback)
	case tx != nil:
		ref.setEnlisted(true)
		tx.enlist(st.settlement, s.now)
	default:
		q.settle(s, ref, st.outcome)
	}
}

func (c *Conn) runJobs() {
	done := 0
	for ; done < len(c.jobs); done++ {
		j := &c.jobs[done]
		if j.parcel == nil && j.tx == nil {
			c.finishUpTo(j)
			continue
		}
		err := c.runJob(j)
		if errors.Is(err, errSplit) {
			var singles []*parcel
			if singles, err = j.parcel.split(c.engine); err == nil {
				jobs := make([]job, len(singles))
				for n, single := range singles {
					jobs[n].parcel = single
				}
				c.jobs = slices.Insert(c.jobs, done+1, jobs...)
				continue
			}
		}
		if _, waits := errors.AsType[*waitError](err); waits {
			break
		} else if err != nil {
			c.failJob(j, err)
		}
	}
	rest := copy(c.jobs, c.jobs[done:])
	clear(c.jobs[rest:])
	if c.jobs = c.jobs[:rest]; rest > 0 {
		c.finishBeforeWaiting()
		c.stageJobs()
		c.retry = time.AfterFunc(fullQueueRetry, c.retryJobs)
	}
}

func (c *Conn) runJob(j *job) error {
	e := c.engine
	p := publication{mayWait: true}
	if j.tx != nil {
		if j.tx.err != nil {
			return j.tx.err
		}
		p.parcels, p.settlements = j.tx.parcels, j.tx.settlements
	} else {
		p.parcels, p.maySplit = []*parcel{j.parcel}, j.parcel.count > 1
	}
	ticket, err := e.publish(&p)
	if full, waits := errors.AsType[*waitError](err); waits {
		if j.waitsOn == nil {
			j.waitingSince = e.now()
			j.setWaiting(full.queue)
		}
		if e.now().Sub(j.waitingSince) < full.limit {
			return err
		}
		// Those behind it have waited as long.
		for n := range c.jobs {
			if later := &c.jobs[n]; later.parcel != nil && later.waitsOn == nil && later.parcel.to.queue == full.queue &&
				later.parcel.arrived <= j.waitingSince.UnixMilli() {
				later.waitingSince = j.waitingSince
				later.setWaiting(full.queue)
			}
		}
		p.mayWait = false
		ticket, err = e.publish(&p)
	}
	j.setWaiting(nil)
	if c.ticket, c.sentTicket = max(c.ticket, ticket), max(c.sentTicket, ticket); err == nil && j.tx != nil {
		j.tx.end()
	}
	return err
}

func (j *job) setWaiting(q *queue) {
	if j.waitsOn != nil {
		j.waitsOn.waitingSends.Add(-1)
	}
	if j.waitsOn = q; q != nil {
		q.waitingSends.Add(1)
	}
}

func (c *Conn) failJob(j *job, why error) {
	j.setWaiting(nil)
	if j.tx != nil {
		j.tx.abort(why)
		j.tx.end()
		j.tx.failure = j.tx.err
		c.failures = append(c.failures, Failure{j.tx.commitOp, j.tx.err})
		return
	}
	c.engine.discard(j.parcel)
	for _, op := range j.parcel.ops {
		c.failures = append(c.failures, Failure{op, why})
	}
}

// finishBeforeWaiting confirms what went in ahead of the first send that waits.
func (c *Conn) finishBeforeWaiting() {
	first := c.flushedOp + 1
	for _, j := range c.jobs {
		if j.tx != nil {
			first = min(first, j.tx.commitOp)
		} else if j.parcel != nil {
			first = min(first, j.parcel.ops[0])
		}
	}
	c.finishUpTo(&job{upTo: first - 1, barrier: true})
}

// stageJobs keeps sends that wait out of memory.
func (c *Conn) stageJobs() {
	s := c.engine.begin()
	for _, j := range c.jobs[1:] {
		if j.parcel != nil {
			j.parcel.stage(s)
		}
	}
	s.finish()
}

func (c *Conn) retryJobs() {
	c.engine.tasks.run(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.runJobs()
	})
}

func (c *Conn) abandonJobs() {
	if c.retry != nil {
		c.retry.Stop()
	}
	for n := range c.jobs {
		if j := &c.jobs[n]; j.parcel != nil || j.tx != nil {
			c.failJob(j, c.closedError())
		} else {
			c.finishUpTo(j)
		}
	}
	c.jobs = nil
}

func (c *Conn) finishUpTo(j *job) {
	if j.upTo <= c.markedOp {
		return
	}
	// Only a barrier waits for acknowledgements, which may otherwise linger to share an fsync.
	ticket := c.sentTicket
	if j.barrier {
		ticket = c.ticket
	}
	c.markedOp, c.marks = j.upTo, append(c.marks, mark{j.upTo, ticket})
	if !c.engine.shard.Notify(ticket, (*confirmation)(c)) {
		c.wake()
	}
}

type confirmation Conn

func (c *confirmation) Committed() { c.wake() }

// Progress returns the operation up to which all have finished, and appends
// the refused ones among them, in order and once each.
func (c *Conn) Progress(failures []Failure) (Op, []Failure) {
	c.mu.Lock()
	defer c.mu.Unlock()
	committed, finished := c.engine.shard.Committed(), 0
	for ; finished < len(c.marks) && c.marks[finished].ticket <= committed; finished++ {
		c.doneOp = c.marks[finished].op
	}
	c.marks = c.marks[:copy(c.marks, c.marks[finished:])]
	if len(c.failures) > 0 {
		slices.SortStableFunc(c.failures, func(a, b Failure) int { return cmp.Compare(a.Op, b.Op) })
		c.failures = slices.CompactFunc(c.failures, func(a, b Failure) bool { return a.Op == b.Op })
		for ; len(c.failures) > 0 && c.failures[0].Op <= c.doneOp; c.failures = c.failures[1:] {
			failures = append(failures, c.failures[0])
		}
	}
	return c.doneOp, failures
}
