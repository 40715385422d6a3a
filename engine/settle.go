package engine

import (
	"container/heap"
	"math"
	"math/rand/v2"
)

// Outcome ends a delivery.
type Outcome uint8

// The outcomes.
const (
	Accept   Outcome = iota // done: remove it
	Release                 // back to its place, not counted as a try
	Fail                    // back to its place and counted; dead-lettered at the limit
	FailHere                // like Fail, and never to this consumer again
	Reject                  // dead-letter now
	Keep                    // only on rollback: the consumer still holds it
	Return                  // back to its place and marked as redelivered, but not counted as one more try
)

// Ref is a held message. Settle it at most once. After its consumer has
// closed, and for a browser, settling does nothing.
type Ref struct {
	consumer *Consumer
	run      *run
	loan     *loan // instead of run, for a message that another shard holds
	index    uint16
}

type settlement struct {
	ref                 Ref
	outcome, onRollback Outcome
}

// state returns slotHeld or slotEnlisted while the consumer has the message, else slotGone.
func (ref Ref) state() slotState {
	if ref.loan != nil {
		return ref.loan.state
	}
	slot := &ref.run.slots[ref.index]
	if slot.holder != ref.consumer.id || slot.state != slotHeld && slot.state != slotEnlisted {
		return slotGone
	}
	return slot.state
}

// setEnlisted moves a held message into a transaction, or back out.
func (ref Ref) setEnlisted(enlisted bool) {
	state, change := slotHeld, int64(-1)
	if enlisted {
		state, change = slotEnlisted, 1
	}
	ref.consumer.enlisted += change
	if ref.loan != nil {
		ref.loan.state = state
	} else {
		ref.consumer.queue.setState(ref.run, int(ref.index), state)
	}
}

// settle applies an outcome to a message that its consumer has.
func (q *queue) settle(s *step, ref Ref, outcome Outcome) {
	c := ref.consumer
	if ref.state() == slotEnlisted {
		ref.setEnlisted(false)
	}
	if outcome == Keep && !c.closed {
		return
	} else if outcome == Keep {
		outcome = Fail
	}
	c.held--
	if ref.loan != nil {
		c.heldBytes -= ref.loan.size
		ref.loan.settle(s, outcome)
	} else {
		c.heldBytes -= int64(ref.run.slots[ref.index].size)
		q.settleOwn(s, c, ref.run, int(ref.index), outcome)
	}
	q.forgetIfDone(c)
}

func (q *queue) settleOwn(s *step, c *Consumer, r *run, i int, outcome Outcome) {
	policy, slot := q.policy.Load(), &r.slots[i]
	switch outcome {
	case Accept:
		q.accept(s, c, r, i)
		return
	case Reject:
		q.depart(s, r, i, reasonRejected)
		return
	case Release:
		q.requeue(s, r, i)
		return
	case Return:
		if slot.tries == 0 {
			slot.addTry()
			s.touch(r)
		}
		q.requeue(s, r, i)
		return
	case passOver:
		c.refuse(r.first + uint64(i))
		q.requeue(s, r, i)
		return
	case FailHere:
		c.refuse(r.first + uint64(i))
		q.bequeathGroup(r, i)
	}
	slot.addTry()
	s.touch(r)
	// A stopping broker marks what was out, but that is not the message's fault.
	if q.engine.closing.Load() {
		q.requeue(s, r, i)
	} else if limit := policy.MaxDeliveries; limit > 0 && int(slot.tries) >= limit && policy.DeadLetterQueue != q.def.Name {
		q.depart(s, r, i, reasonDeliveryLimit)
	} else if delay := policy.backoffMillis(int(slot.tries)); delay > 0 {
		q.backOff(r, i, s.now+delay)
	} else {
		q.requeue(s, r, i)
	}
}

func (q *queue) accept(s *step, c *Consumer, r *run, i int) {
	counter := &q.counters.Acknowledged
	switch {
	case c != nil && c.operator:
		counter = &q.counters.Dropped
	case c != nil && c.collects:
		counter = &q.counters.Moved
	default:
		q.lastAck = s.now
	}
	q.lastUsed = s.now
	q.remove(s, r, i, counter)
}

// requeue makes a message ready again, in its own place.
func (q *queue) requeue(s *step, r *run, i int) {
	if r.hasLastValue() && !q.isLastValue(r) {
		q.remove(s, r, i, &q.counters.Dropped)
		return
	}
	q.leaveGroup(r, i)
	q.setState(r, i, slotReady)
	q.offerAgain(position{r.lane, r.first + uint64(i)})
	r.sweepAt = r.expiry
	q.sweepAt = min(q.sweepAt, r.sweepAt)
}

// maxBackoffMillis keeps an unbounded multiplier from overflowing.
const maxBackoffMillis = 365 * 24 * 3600e3

func (p *Policy) backoffMillis(tries int) int64 {
	if p.RedeliveryDelay <= 0 {
		return 0
	}
	ceiling := maxBackoffMillis
	if p.MaxRedeliveryDelay > 0 {
		ceiling = float64(p.MaxRedeliveryDelay.Milliseconds())
	}
	delay := min(ceiling, float64(p.RedeliveryDelay.Milliseconds())*math.Pow(max(p.RedeliveryMultiplier, 1), float64(tries-1)))
	return int64(min(ceiling, delay*(1+p.RedeliveryJitter*(2*rand.Float64()-1))))
}

type backoff struct {
	due   int64
	run   *run
	index int
}

type backoffHeap []backoff

func (h backoffHeap) Len() int           { return len(h) }
func (h backoffHeap) Less(i, j int) bool { return h[i].due < h[j].due }
func (h backoffHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *backoffHeap) Push(item any)     { *h = append(*h, item.(backoff)) }

func (h *backoffHeap) Pop() any {
	last := len(*h) - 1
	item := (*h)[last]
	(*h)[last] = backoff{}
	*h = (*h)[:last]
	return item
}

func (q *queue) backOff(r *run, i int, due int64) {
	if _, g := q.groupOf(r, i); g != nil {
		g.backingOff++
	}
	q.setState(r, i, slotBackingOff)
	heap.Push(&q.backoffs, backoff{due, r, i})
	r.sweepAt = r.expiry
	q.sweepAt = min(q.sweepAt, r.sweepAt)
}

func (q *queue) endBackoffs(s *step) {
	for len(q.backoffs) > 0 && q.backoffs[0].due <= s.now {
		if b := heap.Pop(&q.backoffs).(backoff); b.run.slots[b.index].state == slotBackingOff {
			q.requeue(s, b.run, b.index)
		}
	}
}
