package engine

import (
	"errors"
	"strconv"
	"time"

	"github.com/wagglemq/waggle/protocol/message"
)

// Annotations that the engine puts on dead and expired letters.
const (
	AnnotationReason        = "x-opt-dead-letter-reason" // delivery-limit, rejected, expired or overflow
	AnnotationOriginAddress = "x-opt-ORIG-ADDRESS"
	AnnotationOriginQueue   = "x-opt-ORIG-QUEUE" // a queue name; Target takes a subscription's with MayManage
	annotationOriginID      = "x-opt-ORIG-MESSAGE-ID"
	annotationActualExpiry  = "x-opt-ACTUAL-EXPIRY"
	annotationDeliveries    = "x-opt-dead-letter-deliveries"
)

const (
	reasonDeliveryLimit = "delivery-limit"
	reasonRejected      = "rejected"
	reasonExpired       = "expired"
	reasonOverflow      = "overflow"
)

// departure is a message that waits to be moved to a dead-letter or expiry
// queue. Until that one atomic move it stays stored where it is.
type departure struct {
	run    *run
	index  int
	reason string
	to     string
}

const (
	maxDepartures      = 1024
	departureRetryWait = 200 * time.Millisecond
)

func (q *queue) counterFor(reason string) *int64 {
	if reason == reasonExpired {
		return &q.counters.Expired
	}
	return &q.counters.DeadLettered
}

func (q *queue) depart(s *step, r *run, i int, reason string) {
	policy := q.policy.Load()
	to := policy.DeadLetterQueue
	if reason == reasonExpired {
		to = policy.ExpiryQueue
	}
	switch {
	case to == q.def.Name && reason == reasonRejected:
		// Where dead letters end, a rejection must not destroy one.
		r.slots[i].addTry()
		s.touch(r)
		q.backOff(r, i, s.now+max(policy.backoffMillis(int(r.slots[i].tries)), 1000))
	case reason == reasonExpired && (to == "" || to == q.def.Name):
		q.remove(s, r, i, &q.counters.Expired)
	case to == "" || to == q.def.Name:
		q.remove(s, r, i, &q.counters.Dropped)
	default:
		q.leaveGroup(r, i)
		q.setState(r, i, slotLeaving)
		q.leaving = append(q.leaving, departure{r, i, reason, to})
	}
}

// moveDepartures moves a batch of the messages that are leaving.
func (q *queue) moveDepartures() error {
	e := q.engine
	e.shard.Throttle()
	var p publication
	var bytes int
	q.mu.Lock()
	type content struct {
		body  *segment
		tries uint16
	}
	var contents []content
	for _, d := range q.leaving {
		if d.run.body == nil || len(contents) == maxDepartures || bytes >= 4*maxSegmentBytes {
			break
		}
		contents = append(contents, content{d.run.body, d.run.slots[d.index].tries})
		p.departures, bytes = append(p.departures, d), bytes+d.run.body.size(d.index)
	}
	if len(contents) == 0 && len(q.leaving) > 0 {
		first := q.leaving[0].run
		q.mu.Unlock()
		return q.read(load{position{first.lane, first.first}, 4 * maxSegmentBytes})
	}
	q.mu.Unlock()

	var drafts drafts
	targets := map[string]*Target{}
	for n, d := range p.departures {
		if targets[d.to] == nil {
			targets[d.to] = &Target{address: Address{Kind: Queue, Name: d.to}, direct: true}
		}
		drafts.add(targets[d.to], nil, q.deadLetter(d, contents[n].body, contents[n].tries))
	}
	p.parcels = drafts.seal(nil)
	if _, err := e.publish(&p); err != nil && !errors.Is(err, errUnreadable) {
		// The messages stay where they are until their target can be reached.
		e.tasks.sleep(departureRetryWait)
	} else if err != nil {
		return err
	}
	return nil
}

// deadLetter is the message as its new queue gets it: under the same id, with
// its reason and origin, and with no expiry, or it would expire there again.
func (q *queue) deadLetter(d departure, body *segment, tries uint16) *item {
	now := q.engine.nowMillis()
	it := &item{lane: d.run.lane, durable: d.run.durable}
	var m message.Message
	m.Locate(it.read(body.record(d.index)), nil)
	edit := message.Edit{ClearExpiry: true, ClearSchedule: true, SetAnnotations: []message.Pair{
		{Key: AnnotationReason, Value: d.reason},
		{Key: AnnotationOriginAddress, Value: body.address.Name},
		{Key: AnnotationOriginQueue, Value: q.def.Name},
		{Key: annotationOriginID, Value: it.id.String()},
		{Key: annotationDeliveries, Value: strconv.Itoa(int(tries))},
	}}
	if d.reason == reasonExpired {
		edit.SetAnnotations = append(edit.SetAnnotations, message.Pair{Key: annotationActualExpiry, Value: now})
	}
	it.data = m.AppendEdited(nil, edit)
	it.envelope = envelope{id: it.id, arrived: now, flags: it.flags&flagStringHeaders | flagMoved}
	if tail, tailBytes := d.run.tail(); tail != 0 {
		it.tail, it.tailLent = tailClaim(tail, tailBytes), true
	}
	return it
}

// completeDepartures removes the moved messages from their queue, within the move's step.
func completeDepartures(s *step, departures []departure) {
	q := departures[0].run.queue
	for _, d := range departures {
		q.remove(s, d.run, d.index, q.counterFor(d.reason))
	}
	clear(q.leaving[:len(departures)])
	q.leaving = q.leaving[len(departures):]
}

// markRejected is for a clean stop, after which only tries show that a message
// was seen: a rejected one that has not been moved yet will be delivered again.
func (q *queue) markRejected(s *step) {
	for _, d := range q.leaving {
		if slot := &d.run.slots[d.index]; d.reason == reasonRejected && slot.tries == 0 {
			slot.addTry()
			s.touch(d.run)
		}
	}
}
