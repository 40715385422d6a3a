package engine

import (
	"math"
	"slices"

	"github.com/wagglemq/waggle/engine/record"
	"github.com/wagglemq/waggle/internal/util/wire"
	"github.com/wagglemq/waggle/store"
)

// never is a time, in Unix milliseconds, later than all others.
const never = math.MaxInt64

type status uint8

const (
	statusReady         status = iota
	statusGone                 // it has left the queue for good
	statusUnacked              // delivered to a consumer, and not settled
	statusInTransaction        // settled in a transaction that is still open
	statusBackingOff           // waiting to be redelivered
	statusDeadLettering        // on its way to the dead-letter or expiry queue
	statusCount
)

// messageState is one message's state in one queue.
type messageState struct {
	consumer uint32 // the id of the consumer that has it, while it is unacknowledged or in a transaction
	size     uint32 // known once the page's body has been in memory
	since    uint32 // when it was delivered; see Engine.stamp
	tries    uint16
	status   status
	marks    uint8 // kept in memory only; see consumer_retry.go
}

// page is a segment's place in one queue: consecutive sequence numbers of one priority. It is the unit
// of storing and paging. A send writes the segment and one small record for the page, and
// acknowledgements rewrite or delete that record.
type page struct {
	queue    *queue
	first    uint64
	messages []messageState
	body     *record.Segment // nil while paged out
	extra    *pageExtra
	// ids stand in for the body in the queue's history, while that is paged out.
	ids []MessageID

	blob      blobID // where the body is stored; 0 for a non-durable page that has never been paged out
	blobBytes uint32
	liveBytes int64
	arrived   int64

	// expiry is no later than the expiry time of any of the page's messages, and indexedExpiry is its
	// value in the store's index. expireAt is like expiry, but leaves out the unacknowledged messages.
	expiry, indexedExpiry, expireAt int64

	visibleAt store.Ticket
	// marked counts the leading messages that are recorded as possibly delivered, by the write with the
	// ticket markedAt. markedSafe counts those for which that write is known to be durable.
	markedAt           store.Ticket
	marked, markedSafe uint16

	ready, live uint16
	priority    uint8

	durable bool
	shared  bool // the blob is kept by references, and does not belong to this page alone
	stored  bool // the store has the page's record
	dirty   bool // the current update must write the page's record
	removed bool // the page has left its priority level, because it is empty or paged out
	early   bool // the page was taken off the schedule for an operator, before its time
	sparse  bool // the page is listed for compaction
}

// pageExtra has the fields that few pages need.
type pageExtra struct {
	refNumber uint64 // tells this page's references to its blobs from others
	tail      blobID // the rest of a large message
	tailBytes int64
	lastValue digest
	groups    []uint64 // for each message that counts as unacknowledged in a group, that group
}

const pageOverheadBytes = 224

func (pg *page) end() uint64 { return pg.first + uint64(len(pg.messages)) }

// pinned reports whether the page must stay in memory, because some of its messages have a status that is not stored.
func (pg *page) pinned() bool { return pg.ready != pg.live }

func (pg *page) ensureExtra() *pageExtra {
	if pg.extra == nil {
		pg.extra = &pageExtra{}
	}
	return pg.extra
}

func (pg *page) hasLastValue() bool { return pg.extra != nil && pg.extra.lastValue != digest{} }

// allDeliverable reports whether all of the page's messages are sure to be due, unexpired and not superseded.
func (pg *page) allDeliverable(now int64) bool {
	return pg.expiry > now && !pg.hasLastValue() && !pg.early
}

func (pg *page) tail() (blobID, int64) {
	if pg.extra == nil {
		return 0, 0
	}
	return pg.extra.tail, pg.extra.tailBytes
}

func (pg *page) footprint() int64 { return pageOverheadBytes + 16*int64(len(pg.messages)) }

// encode appends the page's record. epoch is the shard's count of crashes, by which a later read tells
// whether one has happened since.
func (pg *page) encode(dst []byte, epoch uint64) []byte {
	dst = wire.Append(dst, wire.Flags(pg.durable, pg.shared, pg.extra != nil, pg.early), uint64(pg.priority), pg.first, uint64(len(pg.messages)),
		uint64(pg.blob), uint64(pg.blobBytes), uint64(pg.liveBytes), uint64(pg.arrived), uint64(pg.expiry), uint64(pg.marked), epoch)
	if x := pg.extra; x != nil {
		dst = append(wire.Append(dst, x.refNumber, uint64(x.tail), uint64(x.tailBytes)), x.lastValue[:]...)
	}
	var anyTries uint16
	for states := range slices.Chunk(pg.messages, 64) {
		var gone uint64
		for i := range states {
			gone |= wire.Flags(states[i].status == statusGone) << i
			anyTries |= states[i].tries
		}
		dst = wire.Append(dst, gone)
	}
	if anyTries == 0 {
		return dst
	}
	for i := range pg.messages {
		if state := &pg.messages[i]; state.tries > 0 && state.status != statusGone {
			dst = wire.Append(dst, uint64(i), uint64(state.tries))
		}
	}
	return dst
}

// decodePage reads a page's record. Messages that were marked as possibly delivered before a crash get
// one more try, since a consumer may have seen them.
func decodePage(stored []byte, epoch uint64) (*page, error) {
	in, pg := wire.Reader{Rest: stored}, &page{stored: true}
	var hasExtra bool
	in.Flags(&pg.durable, &pg.shared, &hasExtra, &pg.early)
	pg.priority, pg.first = uint8(in.UpTo(priorityCount-1)), in.Uint()
	pg.messages = make([]messageState, in.UpTo(record.MaxSegmentMessages))
	pg.blob, pg.blobBytes, pg.liveBytes = blobID(in.Uint()), uint32(in.Uint()), in.Int()
	pg.arrived, pg.expiry = in.Int(), in.Int()
	pg.indexedExpiry, pg.expireAt = pg.expiry, pg.expiry
	marked, crashed := in.UpTo(len(pg.messages)), in.Uint() != epoch
	if hasExtra {
		pg.extra = &pageExtra{refNumber: in.Uint(), tail: blobID(in.Uint()), tailBytes: in.Int()}
		copy(pg.extra.lastValue[:], in.Take(len(digest{})))
	}
	var gone mask
	for word := range (len(pg.messages) + 63) / 64 {
		gone[word] = in.Uint()
	}
	for in.More() {
		if i, tries := in.UpTo(len(pg.messages)-1), in.UpTo(math.MaxUint16); in.Err == nil {
			pg.messages[i].tries = uint16(tries)
		}
	}
	for i := range pg.messages {
		if gone.has(i) {
			pg.messages[i].status = statusGone
			continue
		}
		pg.live++
		if crashed && i < marked {
			pg.messages[i].addTry()
		}
	}
	if !crashed {
		pg.marked, pg.markedSafe = uint16(marked), uint16(marked)
	}
	pg.ready = pg.live
	if pg.live == 0 || pg.blob == 0 || pg.shared && !hasExtra || pg.end() < pg.first {
		in.Fail()
	}
	return pg, in.Err
}

func (state *messageState) addTry() {
	if state.tries < math.MaxUint16 {
		state.tries++
	}
}

// mask is a set of a segment's messages.
type mask [record.MaxSegmentMessages / 64]uint64

func (m *mask) set(i int)      { m[i/64] |= 1 << (i % 64) }
func (m *mask) has(i int) bool { return m[i/64]&(1<<(i%64)) != 0 }

func (m *mask) covers(count int) bool {
	for i := range count {
		if !m.has(i) {
			return false
		}
	}
	return true
}
