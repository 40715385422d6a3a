package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/wagglemq/waggle/store"
)

// item is a message between Send and Flush. Its data still belongs to the adapter.
type item struct {
	envelope
	data                 []byte
	op                   Op
	duplicate, lastValue digest
	tail                 claim
	tries                uint16
	lane                 uint8
	durable              bool
	tailLent             bool // the tail's claim is another queue's, not this send's
}

// alone reports a message that needs a run to itself.
// One that expires before it is due takes its whole run off the schedule.
func (it *item) alone() bool {
	return it.tail.blob != 0 || it.lastValue != digest{} || it.expires != 0 && it.expires < it.deliverAt
}

// draft is items that can share a segment.
type draft struct {
	to    *Target
	tx    *Tx
	items []item
	bytes int
}

var draftPool = sync.Pool{New: func() any { return new(draft) }}

// drafts sorts the sends of one read into as few segments as their order allows.
type drafts struct {
	list []*draft
	// fannedOut is the latest target that may reach a queue which others reach too.
	fannedOut *Target
}

func (d *drafts) add(to *Target, tx *Tx, it *item) {
	if (to.address.Kind == Topic || len(to.diverts) > 0) && d.fannedOut != to {
		if d.fannedOut != nil {
			d.fannedOut.open = reuse(d.fannedOut.open)
		}
		d.fannedOut = to
	}
	size := len(it.data) + maxEnvelopeBytes
	at := slices.IndexFunc(to.open, func(open *draft) bool { return open.items[0].lane == it.lane })
	if at >= 0 {
		open := to.open[at]
		if first := &open.items[0]; open.tx == tx && first.durable == it.durable && first.deliverAt == it.deliverAt &&
			!first.alone() && !it.alone() && len(open.items) < maxSegmentMessages && open.bytes+size <= maxSegmentBytes+maxSegmentBytes/8 {
			open.items, open.bytes = append(open.items, *it), open.bytes+size
			return
		}
	}
	fresh := draftPool.Get().(*draft)
	*fresh = draft{to: to, tx: tx, items: append(fresh.items, *it), bytes: size}
	d.list = append(d.list, fresh)
	if at >= 0 {
		to.open[at] = fresh
	} else {
		to.open = append(to.open, fresh)
	}
}

// seal copies the drafts into parcels.
func (d *drafts) seal(parcels []*parcel) []*parcel {
	for _, open := range d.list {
		open.to.open = reuse(open.to.open)
		parcels = append(parcels, open.seal())
		*open = draft{items: reuse(open.items)}
		draftPool.Put(open)
	}
	d.list, d.fannedOut = reuse(d.list), nil
	return parcels
}

// parcel is a segment on its way into queues.
type parcel struct {
	to   Target // a copy, so that timers may route it while the adapter sends on
	tx   *Tx
	body *segment // nil once staged
	// staged is the claim on the body in the store, if it was spilled while it waited.
	staged, tail claim
	tailLent     bool

	count                      int
	bytes                      int64
	arrived, expiry, deliverAt int64
	lane                       uint8
	durable                    bool
	keyed                      bool
	lastValue                  digest

	// These have an element for each message, or none at all.
	ops        []Op
	duplicates []digest
	tries      []uint16
}

func (d *draft) seal() *parcel {
	first, count := &d.items[0], len(d.items)
	p := &parcel{
		to: *d.to, tx: d.tx, body: newSegment(Address{Kind: d.to.address.Kind, Name: d.to.address.Name}, count, d.bytes),
		tail: first.tail, tailLent: first.tailLent, count: count, bytes: first.tail.bytes,
		arrived: first.arrived, expiry: never, deliverAt: first.deliverAt,
		lane: first.lane, durable: first.durable, lastValue: first.lastValue,
	}
	p.to.open = nil
	if d.tx == nil {
		p.ops = make([]Op, count)
	}
	for i := range d.items {
		it := &d.items[i]
		p.body.add(&it.envelope, it.data)
		p.bytes += int64(len(it.data))
		if it.expires != 0 {
			p.expiry = min(p.expiry, it.expires)
		}
		if p.ops != nil {
			p.ops[i] = it.op
		}
		p.duplicates = setSparse(p.duplicates, count, i, it.duplicate)
		p.tries = setSparse(p.tries, count, i, it.tries)
	}
	if p.durable {
		// The bytes are in this core's cache now. The store would have to fetch them again.
		p.body.sum = store.Checksum(p.body.data)
	}
	p.keyed = p.body.grouped || p.duplicates != nil || p.lastValue != digest{}
	return p
}

// setSparse sets an element of a slice that exists only once one is not zero.
func setSparse[T comparable](values []T, count, i int, value T) []T {
	var zero T
	if value == zero {
		return values
	} else if len(values) < count {
		values = append(values, make([]T, count-len(values))...)
	}
	values[i] = value
	return values
}

func elementOf[T any](values []T, i int) (value T) {
	if i < len(values) {
		return values[i]
	}
	return value
}

// absorb appends the messages of a later parcel, if they can share a segment.
func (p *parcel) absorb(later *parcel) bool {
	if p.body == nil || p.to.address != later.to.address || p.to.direct != later.to.direct || p.lane != later.lane ||
		p.durable != later.durable || p.deliverAt != later.deliverAt || p.tail.blob != 0 || later.tail.blob != 0 ||
		p.lastValue != (digest{}) || later.lastValue != (digest{}) || min(p.expiry, later.expiry) < p.deliverAt ||
		p.count+later.count > maxSegmentMessages || len(p.body.data)+len(later.body.data) > maxSegmentBytes {
		return false
	}
	total := p.count + later.count
	for i := range later.count {
		var v envelope
		encoded := v.read(later.body.record(i))
		p.body.add(&v, encoded)
		p.duplicates = setSparse(p.duplicates, total, p.count+i, elementOf(later.duplicates, i))
		p.tries = setSparse(p.tries, total, p.count+i, elementOf(later.tries, i))
	}
	p.count, p.bytes, p.expiry, p.keyed = total, p.bytes+later.bytes, min(p.expiry, later.expiry), p.keyed || later.keyed
	return true
}

// stage moves the body from memory to the store, where a restart deletes it.
func (p *parcel) stage(s *step) {
	if p.body != nil && p.staged.blob == 0 {
		p.staged = claim{blob: s.writeSegment(p.body, p.durable), chunks: 1, bytes: int64(len(p.body.data))}
		s.own(p.staged)
	}
	p.body = nil
}

// discard frees what a parcel that will not be published has stored.
func (p *parcel) discard(s *step) {
	if p.staged.blob != 0 {
		s.disown(p.staged, false)
	}
	if p.tail.blob != 0 && !p.tailLent {
		s.disown(p.tail, false)
	}
	p.staged, p.tail = claim{}, claim{}
}

var errUnreadable = errors.New("a staged message cannot be read back")

// content returns the body, from the store if it is staged.
func (p *parcel) content(e *Engine) (*segment, error) {
	if p.body != nil {
		return p.body, nil
	}
	body, err := e.readSegment(p.staged.blob)
	if body == nil && err == nil { // it may still be on its way there
		if err = store.Await(e.shard, e.shard.Commit(store.NewBatch())); err == nil {
			body, err = e.readSegment(p.staged.blob)
		}
	}
	if body == nil || err != nil {
		err = errors.Join(errUnreadable, err)
		e.check(fmt.Errorf("a send to %s: %w", p.to.address, err))
	}
	return body, err
}

// split makes a parcel of each message, for a queue that has room for only some.
func (p *parcel) split(e *Engine) ([]*parcel, error) {
	body, err := p.content(e)
	if err != nil {
		return nil, err
	}
	singles := make([]*parcel, p.count)
	for i := range singles {
		it := item{op: p.ops[i], duplicate: elementOf(p.duplicates, i), lane: p.lane, durable: p.durable}
		it.data = it.read(body.record(i))
		singles[i] = (&draft{to: &p.to, items: []item{it}, bytes: len(it.data) + maxEnvelopeBytes}).seal()
	}
	e.discard(p)
	return singles, nil
}

func (e *Engine) discard(parcels ...*parcel) {
	s := e.begin()
	for _, p := range parcels {
		p.discard(s)
	}
	s.finish()
}
