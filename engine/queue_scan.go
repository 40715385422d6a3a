package engine

import (
	"slices"

	"github.com/wagglemq/waggle/engine/record"
	"github.com/wagglemq/waggle/engine/selector"
	"github.com/wagglemq/waggle/protocol/message"
)

// scan remembers how far a queue has been searched for one kind of message, so
// that a deep queue is read once for each selector. Consumers that want the
// same messages share one.
type scan struct {
	key      scanKey
	cursors  [priorityCount]cursor
	users    int
	idle     idleHeap
	reopened []reopenedGroup
	// filtered is set on a scan that passes over ready messages. Rewinding it would repeat that work.
	filtered bool
	// forwardOnly is set on a browser's scan, which never rewinds.
	forwardOnly bool

	field selector.Field
	hash  uint32
	// indexed is set on a scan that looks only at the messages whose field has the hash.
	indexed bool
}

type scanKey struct {
	selector string
	convert  bool
	private  uint32 // the id of the only consumer that uses the scan, or 0
}

// cursor is a scan's place in one priority level. No ready message before seq is for this scan, except
// perhaps those in requeued, which have become ready again since the cursor passed them.
type cursor struct {
	seq      uint64
	page     *page // a hint: the page that has seq
	requeued []uint64
	// passed is how far it had come before it went back for a reopened group.
	passed uint64
}

// maxRequeued bounds a cursor's list of requeued messages. Past it, the cursor rewinds instead.
const maxRequeued = 1024

func (q *queue) joinScan(c *Consumer) {
	key := scanKey{convert: c.convert}
	if c.selector != nil {
		key.selector = c.selector.String()
	}
	particular := c.isBrowser() || c.isOperator() || c.isForwarder() || q.grouped || c.guard != nil || len(c.refused) > 0
	if particular {
		key.private = c.id
	}
	if c.scan != nil && c.scan.key == key {
		return
	}
	c.wake()
	q.leaveScan(c)
	c.scan = q.scans[key]
	if c.scan == nil {
		c.scan = &scan{key: key, filtered: particular || c.selector != nil, forwardOnly: c.isBrowser()}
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
	c.scan.users--
	if c.scan.users == 0 {
		delete(q.scans, c.scan.key)
	}
	c.scan = nil
}

// rescan tells the scans that a message they may have passed is ready.
func (q *queue) rescan(at position) {
	for _, sc := range q.scans {
		sc.reconsider(at)
	}
	if q.overflowCursor != nil {
		q.overflowCursor.reconsider(at)
	}
}

func (sc *scan) reconsider(at position) {
	cur := &sc.cursors[at.Priority]
	switch {
	case sc.forwardOnly:
	case at.Seq >= cur.seq:
		cur.passed = min(cur.passed, at.Seq)
	case !sc.filtered || len(cur.requeued) >= maxRequeued:
		cur.rewind(at.Seq)
	default:
		if i, found := slices.BinarySearch(cur.requeued, at.Seq); !found {
			cur.requeued = slices.Insert(cur.requeued, i, at.Seq)
		}
	}
}

func (cur *cursor) rewind(seq uint64) {
	if len(cur.requeued) > 0 {
		seq = min(seq, cur.requeued[0])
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
	for i := 0; i < priorityCount && !sc.forwardOnly; i++ {
		sc.cursors[i].rewind(seq)
	}
}

// scanResult is the result of looking for a consumer's next message.
type scanResult uint8

const (
	scanEmpty scanResult = iota
	scanFound
	// scanPending means that the answer must wait for the disk.
	scanPending
)

// next finds the first message for c, highest priority first.
func (d *dispatcher) next(c *Consumer) (*page, int, scanResult) {
	for priority, level := range d.q.eachLevel {
		if pg, i, result := d.nextIn(c, c.scan, priority, level); result != scanEmpty {
			return pg, i, result
		}
	}
	if c.schedule != nil {
		return c.schedule.next(d.q)
	}
	return nil, 0, scanEmpty
}

// nextIn searches one priority level for c's next message, and leaves the cursor on it. A nil consumer
// takes any message.
//
// It looks first at the requeued messages behind the cursor, and then moves the cursor on page by
// page. Where an index covers the cursor, it jumps to the next message with the right hash. At a page
// that is not in memory, it asks for a read and returns scanPending.
func (d *dispatcher) nextIn(c *Consumer, sc *scan, priority uint8, level *priorityLevel) (*page, int, scanResult) {
	q, cur := d.q, &sc.cursors[priority]
	for ; len(cur.requeued) > 0; cur.requeued = cur.requeued[1:] {
		seq := cur.requeued[0]
		pg, pagedOut := level.find(seq)
		if pg != nil && pg.messages[seq-pg.first].status != statusReady || pg == nil && !pagedOut {
			continue
		} else if pagedOut || pg.body == nil {
			q.requestRead(pageRead{position{Priority: priority, Seq: seq}, record.MaxSegmentBytes})
			return nil, 0, scanPending
		} else if i := int(seq - pg.first); d.matches(c, pg, i) {
			return pg, i, scanFound
		}
	}
	var index *levelIndex
	if sc.indexed {
		index = q.indexFor(sc.field, priority, d.update.now)
	}
	seesUnacked := c != nil && c.isBrowser() && c.isOperator()
	seesWaiting := c != nil && (c.isBrowser() || c.isOperator())
	for {
		sc.skipPassed(cur)
		covered := index != nil && cur.seq < index.end
		if covered {
			cur.seq = index.find(cur.seq, sc.hash)
			covered = cur.seq < index.end
		}
		extends := index != nil && cur.seq == index.end
		pg := cur.page
		if pg == nil || pg.removed || cur.seq >= pg.end() {
			var gap *span
			pg, gap = level.seek(cur.seq)
			if pg == nil && gap == nil {
				cur.page = nil
				return nil, 0, scanEmpty
			}
			start := uint64(0)
			cur.page = pg
			if pg != nil {
				start = pg.first
			} else {
				start = gap.from
			}
			if start > cur.seq {
				cur.seq = start
				if extends {
					index.end = start
				}
				continue
			}
		}
		if pg != nil && pg.visibleAt > d.committed {
			d.await(pg.visibleAt)
			if c != nil && pg.visibleAt <= c.visibleUpTo {
				return nil, 0, scanPending
			}
			return nil, 0, scanEmpty
		}
		if pg != nil && pg.ready == 0 && !extends && !seesWaiting {
			cur.seq = pg.end()
			continue
		}
		if pg == nil || pg.body == nil {
			bytes := q.engine.readAheadBytes()
			if covered {
				bytes = 1 // only the page that the index names is needed
			}
			q.requestRead(pageRead{position{Priority: priority, Seq: cur.seq}, bytes})
			return nil, 0, scanPending
		}
		if extends && index.add(q, sc.field, level, pg) {
			continue
		}
		end := pg.end()
		if covered {
			end = cur.seq + 1
		}
		for ; cur.seq < end && !pg.removed; cur.seq++ {
			i := int(cur.seq - pg.first)
			state := pg.messages[i].status
			visible := state == statusReady || seesWaiting && state == statusBackingOff || seesUnacked && state != statusGone
			if visible && d.matches(c, pg, i) {
				return pg, i, scanFound
			}
		}
	}
}

// matches decides whether c may have a message. A message that has expired or been superseded is removed instead.
func (d *dispatcher) matches(c *Consumer, pg *page, i int) bool {
	q := d.q
	if pg.allDeliverable(d.update.now) && (c == nil || !c.scan.filtered) {
		return true
	}
	var env record.Envelope
	encoded := env.Read(pg.body.Entry(i))
	ready := pg.messages[i].status == statusReady
	switch {
	case ready && env.Expires != 0 && env.Expires <= d.update.now:
		q.startDeadLetter(d.update, pg, i, reasonExpired)
		return false
	case ready && pg.hasLastValue() && !q.isLastValue(pg):
		q.drop(d.update, pg, i, droppedForNewer)
		return false
	case c == nil:
		return true
	case pg.early && env.DeliverAt > d.update.now && !c.isOperator() && !c.isForwarder():
		if ready {
			q.backOff(pg, i, env.DeliverAt)
		}
		return false
	}
	seq := pg.first + uint64(i)
	if _, refused := c.refused[seq]; refused || !c.wants(d.update, pg, &env, encoded, i) {
		return false
	}
	return env.Group == 0 || !c.isClient() || q.groupAllows(c, env.Group, seq)
}

// wants applies the consumer's own filters.
func (c *Consumer) wants(u *update, pg *page, env *record.Envelope, encoded []byte, i int) bool {
	if _, wanted := c.ids[env.ID]; c.ids != nil && !wanted {
		return false
	}
	if c.guard != nil && !c.guard.allows(pg.body.Address) {
		return false
	}
	return c.selector == nil || c.selector.Match(u.subject(pg.body, env, encoded, pg.messages[i].tries))
}

// inspector holds a message while selectors look at it, so that they allocate nothing.
type inspector struct {
	message message.Message
	view    selector.Subject
}

func (n *inspector) subject(body *record.Segment, env *record.Envelope, encoded []byte, tries uint16) *selector.Subject {
	n.message.Locate(encoded, nil)
	n.view = selector.Subject{
		Message: &n.message, DeliveryCount: uint32(tries), Address: body.Address.Name,
		StringHeaders: env.Flags&record.FlagStringHeaders != 0, BrokerID: env.ID,
	}
	return &n.view
}
