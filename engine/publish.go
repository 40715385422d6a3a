package engine

import (
	"errors"
	"time"

	"github.com/wagglemq/waggle/store"
)

// publication is everything that must happen at once: a send, a transaction's
// commit, or a move to a dead-letter queue.
type publication struct {
	parcels     []*parcel
	settlements []settlement
	departures  []departure
	// mayWait lets a full queue with the Wait policy answer with a [waitError].
	mayWait bool
	// maySplit makes a full queue answer with errSplit, as some messages might fit.
	maySplit bool

	placements []placement
	checks     []*duplicateCheck
	topics     []topicSend
}

type topicSend struct {
	topic    *topic
	count    int64
	unrouted bool
}

// waitError asks to try again, for as long as the queue's policy says.
type waitError struct {
	queue *queue
	limit time.Duration
}

func (*waitError) Error() string { return "the queue is full" }

var (
	errSplit   = errors.New("only some messages may fit")
	errReroute = errors.New("a destination changed meanwhile")
)

// publish routes the parcels and applies the publication as one batch. On an
// error nothing has changed.
func (e *Engine) publish(p *publication) (store.Ticket, error) {
	for {
		if len(p.parcels) > 0 && e.closing.Load() {
			return 0, e.whyStopped()
		} else if err := e.awaitLease(); err != nil {
			return 0, err
		}
		p.placements, p.checks, p.topics = p.placements[:0], nil, p.topics[:0]
		for _, parcel := range p.parcels {
			r := router{engine: e, out: p, parcel: parcel}
			if err := r.route(&parcel.to, mask{}, 0); err != nil {
				return 0, err
			}
		}
		if ticket, err := e.apply(p); !errors.Is(err, errReroute) {
			return ticket, err
		}
	}
}

func (e *Engine) apply(p *publication) (store.Ticket, error) {
	defer crashOnPanic()
	windows, err := e.lockWindows(p.checks)
	if err != nil {
		return 0, err
	}
	defer unlockWindows(windows)
	s := e.begin()
	for n := range p.placements {
		at := &p.placements[n]
		s.queues = append(s.queues, at.queue)
		for word := 0; at.check != nil && word < len(at.skip); word++ {
			at.skip[word] |= at.check.repeats[word]
		}
	}
	for n, st := range p.settlements {
		if n == 0 || st.ref.consumer != p.settlements[n-1].ref.consumer {
			s.queues = append(s.queues, st.ref.consumer.queue)
		}
	}
	if len(p.departures) > 0 {
		s.queues = append(s.queues, p.departures[0].run.queue)
	}
	s.lock()
	if err := p.admit(s); err != nil {
		s.finish()
		return 0, err
	}
	for _, check := range p.checks {
		check.remember(s)
	}
	rest := p.placements
	for _, parcel := range p.parcels {
		count := 0
		for count < len(rest) && rest[count].parcel == parcel {
			count++
		}
		s.deliver(parcel, rest[:count], len(p.settlements) > 0 || len(p.parcels) > 1)
		rest = rest[count:]
	}
	for _, st := range p.settlements {
		if st.ref.state() == slotEnlisted {
			st.ref.consumer.queue.settle(s, st.ref, st.outcome)
		}
	}
	if len(p.departures) > 0 {
		completeDepartures(s, p.departures)
	}
	for _, sent := range p.topics {
		if sent.topic.published.Add(sent.count); sent.unrouted {
			sent.topic.unrouted.Add(sent.count)
		}
	}
	return s.finish(), nil
}

// admit checks the limits, before anything changes.
func (p *publication) admit(s *step) error {
	type load struct{ messages, bytes int64 }
	var loads map[*queue]load
	for n := range p.placements {
		at := &p.placements[n]
		q, policy := at.queue, at.queue.policy.Load()
		if q.deleted.Load() {
			if q.filter == nil {
				return errReroute
			}
			continue
		} else if at.parcel.to.direct {
			continue
		}
		if err := s.engine.writable(); err != nil {
			return p.refuse(s, q, int64(at.parcel.count), err)
		} else if policy.MaxDepth == 0 && policy.MaxBytes == 0 || policy.Overflow.sheds() {
			continue
		}
		if loads == nil {
			// What a transaction takes from a queue makes room for what it puts there.
			loads = map[*queue]load{}
			for _, st := range p.settlements {
				if ref := st.ref; st.outcome == Accept && ref.run != nil {
					taken := loads[ref.run.queue]
					loads[ref.run.queue] = load{taken.messages - 1, taken.bytes - int64(ref.run.slots[ref.index].size)}
				}
			}
		}
		messages, bytes := at.share()
		total := load{loads[q].messages + messages, loads[q].bytes + bytes}
		if loads[q] = total; messages == 0 || !q.excess(policy, total.messages, total.bytes) {
			continue
		} else if p.maySplit {
			return errSplit
		} else if p.mayWait && policy.Overflow == Wait {
			return &waitError{q, policy.OverflowWait}
		}
		return p.refuse(s, q, messages, q.fullError(policy, total.messages))
	}
	return nil
}

func (p *publication) refuse(s *step, q *queue, messages int64, why error) error {
	q.counters.Refused += messages
	q.lastRefusal, q.lastRefusalAt = why, s.now
	return why
}

// deliver makes a run of the parcel in each of its queues. The body is stored
// once, and not at all if no durable queue gets it.
func (s *step) deliver(p *parcel, placements []placement, together bool) {
	var runs []*run
	owners := 0
	for n := range placements {
		if r := placements[n].run(); r != nil {
			if runs = append(runs, r); r.durable || p.body == nil {
				owners++
			}
		}
	}
	body := p.staged
	if owners > 0 && body.blob == 0 {
		body = claim{blob: s.writeSegment(p.body, true), bytes: int64(len(p.body.data))}
	}
	for _, r := range runs {
		q := r.queue
		if r.durable || p.body == nil {
			r.blob, r.blobBytes = body.blob, uint32(body.bytes)
			if r.shared = owners > 1 || r.durable != body.blob.durable(); r.shared {
				r.more().owner = q.nextSeq
				s.own(r.bodyClaim())
			}
		}
		if p.tail.blob != 0 {
			r.more().owner, r.extra.tail, r.extra.tailBytes = q.nextSeq, p.tail.blob, p.tail.bytes
			s.own(r.tailClaim())
		}
		q.count(r, int64(r.live), r.liveBytes)
		q.counters.In += int64(r.live)
		q.lastUsed, q.pagedOut = s.now, q.pagedOut || p.body == nil
		if p.deliverAt > s.now && !q.forwarding() {
			q.schedule(s, r, p.deliverAt)
			continue
		}
		if p.durable || together || p.tail.blob != 0 {
			s.fresh = append(s.fresh, r)
		}
		q.enqueue(s, r)
	}
	if p.staged.blob != 0 {
		s.disown(p.staged, owners > 0)
	}
	if p.tail.blob != 0 && !p.tailLent {
		s.disown(p.tail, len(runs) > 0)
	}
}

// run makes the placement's run, or returns nil if no message goes in.
func (at *placement) run() *run {
	p, q := at.parcel, at.queue
	if at.check != nil {
		q.counters.Duplicates += at.check.count
	}
	messages, bytes := at.share()
	if messages == 0 || q.deleted.Load() {
		return nil
	}
	r := &run{
		queue: q, slots: make([]slot, p.count), body: p.body, liveBytes: bytes, arrived: p.arrived,
		expiry: p.expiry, sweepAt: p.expiry, indexedExpiry: never,
		ready: uint16(messages), live: uint16(messages), lane: p.lane, durable: p.durable && !q.def.Volatile,
	}
	for i := 0; (int(messages) < p.count || p.tries != nil) && i < p.count; i++ {
		if r.slots[i].tries = elementOf(p.tries, i); at.skip.has(i) {
			r.slots[i].state = slotGone
		}
	}
	if p.lastValue != (digest{}) && !q.forwarding() {
		r.more().lastValue = p.lastValue
	}
	return r
}
