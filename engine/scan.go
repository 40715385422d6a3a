package engine

import (
	"slices"

	"github.com/wagglemq/waggle/engine/selector"
	"github.com/wagglemq/waggle/protocol/message"
)

// scan remembers how far a queue has been searched for one kind of message, so
// that a deep queue is read once for each selector. Consumers that want the
// same messages share one.
type scan struct {
	key     scanKey
	cursors [laneCount]cursor
	users   int
	// choosy scans skip ready messages, so going back would repeat work.
	choosy bool
	// onward scans, those of browsers, never go back.
	onward bool

	field selector.Field
	hash  uint32
	// indexed scans look only where field has the hash.
	indexed bool
}

type scanKey struct {
	selector string
	convert  bool
	private  uint32 // the one consumer that uses it
}

// cursor is a scan's place in one lane. Nothing ready before seq is for this
// scan, except perhaps those in behind, which became ready again.
type cursor struct {
	seq    uint64
	run    *run // a hint: the run that holds seq
	behind []uint64
}

// maxBehind bounds a cursor's list; past it, the cursor goes back instead.
const maxBehind = 1024

func (q *queue) joinScan(c *Consumer) {
	key := scanKey{convert: c.convert}
	if c.selector != nil {
		key.selector = c.selector.String()
	}
	particular := c.browser || c.operator || c.collects || q.grouped || c.guard != nil || len(c.refused) > 0
	if particular {
		key.private = c.id
	}
	if c.scan != nil && c.scan.key == key {
		return
	}
	q.leaveScan(c)
	if c.scan = q.scans[key]; c.scan == nil {
		c.scan = &scan{key: key, choosy: particular || c.selector != nil, onward: c.browser}
		if c.selector != nil {
			c.scan.field, c.scan.hash, c.scan.indexed = c.selector.Equality()
		}
		if q.scans == nil {
			q.scans = map[scanKey]*scan{}
		}
		q.scans[key] = c.scan
	}
	c.scan.users++
}

func (q *queue) leaveScan(c *Consumer) {
	if c.scan == nil {
		return
	}
	if c.scan.users--; c.scan.users == 0 {
		delete(q.scans, c.scan.key)
	}
	c.scan = nil
}

// offerAgain tells the scans that a message they may have passed is ready.
func (q *queue) offerAgain(at position) {
	for _, sc := range q.scans {
		sc.reconsider(at)
	}
	if q.janitor != nil {
		q.janitor.reconsider(at)
	}
}

func (sc *scan) reconsider(at position) {
	cur := &sc.cursors[at.lane]
	switch {
	case sc.onward || at.seq >= cur.seq:
	case !sc.choosy || len(cur.behind) >= maxBehind:
		cur.rewind(at.seq)
	default:
		if i, found := slices.BinarySearch(cur.behind, at.seq); !found {
			cur.behind = slices.Insert(cur.behind, i, at.seq)
		}
	}
}

func (cur *cursor) rewind(seq uint64) {
	if len(cur.behind) > 0 {
		seq = min(seq, cur.behind[0])
	}
	*cur = cursor{seq: min(cur.seq, seq)}
}

// rewind makes the scans look again from seq, because what they may take has changed.
func (q *queue) rewind(seq uint64) {
	for _, sc := range q.scans {
		sc.rewind(seq)
	}
}

func (sc *scan) rewind(seq uint64) {
	for i := 0; i < laneCount && !sc.onward; i++ {
		sc.cursors[i].rewind(seq)
	}
}

// finding is the result of looking for a consumer's next message.
type finding uint8

const (
	nothing finding = iota
	found
	// pending means that the answer must wait for the disk.
	pending
)

// next finds the first message for c, highest priority first.
func (d *dispatcher) next(c *Consumer) (*run, int, finding) {
	for priority, l := range d.q.eachLane {
		if r, i, result := d.nextIn(c, c.scan, priority, l); result != nothing {
			return r, i, result
		}
	}
	if c.schedule != nil {
		return c.schedule.next(d.q)
	}
	return nil, 0, nothing
}

// nextIn searches one lane. It leaves the cursor on what it finds. A nil consumer takes anything.
func (d *dispatcher) nextIn(c *Consumer, sc *scan, priority uint8, l *lane) (*run, int, finding) {
	q, cur := d.q, &sc.cursors[priority]
	for ; len(cur.behind) > 0; cur.behind = cur.behind[1:] {
		seq := cur.behind[0]
		r, cold := l.find(seq)
		if r != nil && r.slots[seq-r.first].state != slotReady || r == nil && !cold {
			continue
		} else if cold || r.body == nil {
			q.wantLoad(load{position{priority, seq}, maxSegmentBytes})
			return nil, 0, pending
		} else if i := int(seq - r.first); d.suits(c, r, i) {
			return r, i, found
		}
	}
	var index *laneIndex
	if sc.indexed {
		index = q.indexFor(sc.field, priority, d.s.now)
	}
	seesHeld := c != nil && c.browser && c.operator
	seesWaiting := c != nil && (c.browser || c.operator)
	for {
		covered := index != nil && cur.seq < index.end
		if covered {
			cur.seq = index.find(cur.seq, sc.hash)
			covered = cur.seq < index.end
		}
		extends := index != nil && cur.seq == index.end
		r := cur.run
		if r == nil || r.removed || cur.seq >= r.end() {
			var gap *span
			if r, gap = l.seek(cur.seq); r == nil && gap == nil {
				cur.run = nil
				return nil, 0, nothing
			}
			start := uint64(0)
			if cur.run = r; r != nil {
				start = r.first
			} else {
				start = gap.from
			}
			if start > cur.seq {
				if cur.seq = start; extends {
					index.end = start
				}
				continue
			}
		}
		if r != nil && r.visibleAt > d.committed {
			if d.await(r.visibleAt); c != nil && r.visibleAt <= c.horizon {
				return nil, 0, pending
			}
			return nil, 0, nothing
		}
		if r != nil && r.ready == 0 && !extends && !seesWaiting {
			cur.seq = r.end()
			continue
		}
		if r == nil || r.body == nil {
			bytes := q.engine.readAheadBytes()
			if covered {
				bytes = 1 // just the run that the index names
			}
			q.wantLoad(load{position{priority, cur.seq}, bytes})
			return nil, 0, pending
		}
		if extends && index.add(q, sc.field, l, r) {
			continue
		}
		end := r.end()
		if covered {
			end = cur.seq + 1
		}
		for ; cur.seq < end && !r.removed; cur.seq++ {
			i := int(cur.seq - r.first)
			state := r.slots[i].state
			visible := state == slotReady || seesWaiting && state == slotBackingOff || seesHeld && state != slotGone
			if visible && d.suits(c, r, i) {
				return r, i, found
			}
		}
	}
}

// suits decides whether c may have a message. One that has expired leaves instead.
func (d *dispatcher) suits(c *Consumer, r *run, i int) bool {
	q := d.q
	if r.expiry > d.s.now && !r.hasLastValue() && !r.early && (c == nil || !c.scan.choosy) {
		return true
	}
	var v envelope
	encoded := v.read(r.body.record(i))
	ready := r.slots[i].state == slotReady
	switch {
	case ready && v.expires != 0 && v.expires <= d.s.now:
		q.depart(d.s, r, i, reasonExpired)
		return false
	case ready && r.hasLastValue() && !q.isLastValue(r):
		q.remove(d.s, r, i, &q.counters.Dropped)
		return false
	case c == nil:
		return true
	case r.early && v.deliverAt > d.s.now && !c.operator && !c.collects:
		if ready {
			q.backOff(r, i, v.deliverAt)
		}
		return false
	}
	seq := r.first + uint64(i)
	if _, refused := c.refused[seq]; refused || !c.wants(d.s, r, &v, encoded, i) {
		return false
	}
	return v.group == 0 || !c.keepsGroups() || q.groupAllows(c, v.group, seq)
}

// wants applies the consumer's own filters.
func (c *Consumer) wants(s *step, r *run, v *envelope, encoded []byte, i int) bool {
	if _, wanted := c.ids[v.id]; c.ids != nil && !wanted {
		return false
	}
	if c.guard != nil && !c.guard.allows(r.body.address) {
		return false
	}
	return c.selector == nil || c.selector.Match(s.subject(r.body, v, encoded, r.slots[i].tries))
}

// inspector holds a message while selectors look at it, so that they allocate nothing.
type inspector struct {
	message message.Message
	view    selector.Subject
}

func (n *inspector) subject(body *segment, v *envelope, encoded []byte, tries uint16) *selector.Subject {
	n.message.Locate(encoded, nil)
	n.view = selector.Subject{
		Message: &n.message, DeliveryCount: uint32(tries), Address: body.address.Name,
		StringHeaders: v.flags&flagStringHeaders != 0, BrokerID: v.id,
	}
	return &n.view
}
