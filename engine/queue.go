package engine

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wagglemq/waggle/engine/frame"
	"github.com/wagglemq/waggle/engine/memory"
	"github.com/wagglemq/waggle/engine/record"
	"github.com/wagglemq/waggle/engine/selector"
	"github.com/wagglemq/waggle/internal/util/pattern"
	"github.com/wagglemq/waggle/store"
)

// definition is what a queue is made with. A durable queue stores it as JSON.
type definition struct {
	Name string `json:"name"`
	// Generation counts the deletions of this name before the queue was made.
	Generation uint64   `json:"generation,omitempty"`
	Binding    *binding `json:"binding,omitempty"`
	Volatile   bool     `json:"volatile,omitempty"`
	// OwnerShard is set on a partition that only forwards, and has no catalog entry to say where to.
	OwnerShard uint64 `json:"home,omitempty"`
	// StartedPaused is what the policy said when the queue was made. A value in the catalog overrides it.
	StartedPaused bool `json:"started_paused,omitempty"`
	// Arguments are those of a subscription that the catalog does not record.
	Arguments Arguments `json:"arguments,omitzero"`
	// Deleted marks a queue whose messages are still being cleared away.
	Deleted bool `json:"deleted,omitempty"`
}

// binding makes a queue a subscription.
type binding struct {
	Topic    string `json:"topic"`
	Selector string `json:"selector,omitempty"`
	Convert  bool   `json:"convert,omitempty"` // the selector converts strings
	ClientID string `json:"client_id,omitempty"`
	Name     string `json:"name,omitempty"`
	Shared   bool   `json:"shared,omitempty"`
	// NoLocal names the publisher to leave out; see Conn.publisherName.
	NoLocal string `json:"no_local,omitempty"`
}

// filter is a binding, compiled.
type filter struct {
	pattern  pattern.Pattern
	wild     bool
	selector *selector.Selector
	// encoded returns the binding as JSON.
	encoded func() []byte
	// subscriber is the identity of the latest consumer of an unshared wildcard
	// subscription: topics that it may not read are not routed here.
	subscriber atomic.Pointer[Identity]
}

// queue is the only container of messages: a named queue, a subscription or a temporary queue. In a
// cluster it is this shard's partition of one.
//
// It does no I/O and reads no clock. Every change happens in an [update], which brings the time and
// collects the store operations. Work that needs the disk is left to the queue's background tasks.
type queue struct {
	engine *Engine
	id     uint64 // never reused; an update locks queues in the order of their ids
	def    definition
	filter *filter
	conn   *Conn // the connection that made a temporary queue

	policy atomic.Pointer[Policy]
	// accepts is the policy's filter, compiled.
	accepts atomic.Pointer[selector.Selector]
	// follows are the topics that the catalog adds to the queue's own. It changes under Engine.mu.
	follows atomic.Pointer[[]string]
	// replayBefore is when a new subscription began, until a consumer has been given the retroactive messages from before that.
	replayBefore atomic.Int64
	// filteredOut counts the messages that the policy's filter has dropped.
	filteredOut  atomic.Int64
	deleted      atomic.Bool
	waitingSends atomic.Int32
	// ownerShard is the shard that decides everything for this queue, or 0 if it has none.
	ownerShard atomic.Uint64
	ownable    bool
	// claimed is set while a claim of the queue is on its way to the catalog.
	claimed atomic.Bool
	// hasBacklog is set while a forwarding partition has messages that a direct
	// send must not overtake. Those have sequences before backlogEnd.
	hasBacklog atomic.Bool
	backlogEnd uint64 // under mu
	// sentDirectAt is when a direct send last passed this partition by. That counts as use.
	sentDirectAt atomic.Int64
	// forwardedAt is when the owner last took a message from this partition.
	forwardedAt atomic.Int64

	mu        sync.Mutex
	arguments Arguments
	declared  bool
	permanent bool // it is never deleted for being idle
	paused    bool
	expiring  bool // some message of the queue has had an expiry time

	nextSeq   uint64
	levels    [priorityCount]*priorityLevel
	levelMask uint16
	totals
	counters     Counters
	countedSince int64

	consumers     []*Consumer          // the attached ones, in no order
	consumersByID map[uint32]*Consumer // also the closed ones that have unacknowledged messages

	residentBytes int64
	trimAt        int64
	// lastTicket belongs to the queue's latest write. A read of paged-out messages must wait for pagedOutAt.
	lastTicket, pagedOutAt store.Ticket
	awaited                store.Ticket
	countsDirty            bool
	pagedOut               bool // the current update has paged something out

	timer                           *time.Timer
	timerAt                         int64
	lastUsed, lastDelivery, lastAck int64

	// active is made on first need, so that an idle queue stays small.
	*active
}

// totals counts what a queue holds.
type totals struct {
	byStatus                   [statusCount]int64 // statusGone is unused
	scheduled                  int64
	bytes                      int64
	durableCount, durableBytes int64 // scheduled ones included
	durableScheduled           int64
}

func (t *totals) depth() int64 {
	return t.byStatus[statusReady] + t.byStatus[statusUnacked] + t.byStatus[statusInTransaction] + t.byStatus[statusBackingOff] +
		t.byStatus[statusDeadLettering] + t.scheduled
}

// active is the state of a queue that has messages, consumers or work.
type active struct {
	scans          map[scanKey]*scan
	overflowCursor *scan // finds the oldest message for the drop policies
	indexes        []*fieldIndex
	// markAhead is how many messages the consumers may take soon.
	markAhead int64
	// dispatchesDue counts the updates that have changed the queue, and will lock it again to dispatch; see [manyQueues].
	dispatchesDue int

	grouped        bool
	regroup        bool // the first grouped message has come, and each consumer must get a scan of its own
	groups         map[uint64]*group
	lastValues     map[digest]position
	lastValuesHeld memory.Holding
	backoffs       timeHeap[backoff]
	// annotations wait, by sequence, for their message's outcome. annotating counts
	// the messages that have come back and wait for theirs to be stored.
	annotations map[uint64][][]byte
	annotating  int
	// retrying counts the messages that back off after a retry. Others are in that state only because they are
	// not due yet.
	retrying int

	expireAt   int64
	expiryFrom indexKey // where the paged-out pages begin in the expiry index
	dueFrom    indexKey // where the scheduled pages begin in the schedule

	working     bool // a goroutine is running the queue's background tasks
	reads       []pageRead
	deferred    []deferredOp
	deadLetters []deadLetterMove
	purge       *purge
	previewFor  *Consumer
	sparse      []position
	compactAt   int64

	// reviewAt is the next time at which a consumer's window or isolation widens.
	reviewAt int64
	// restoring counts the holds of XA branches that a restart has yet to put back.
	restoring    int
	reservations []reservation
	waitingPages []*waitingPage

	lastRefusal   error
	lastRefusalAt int64
	reportedSlow  bool

	roster
	remoteState
}

// position is a message's place in its queue.
type position = frame.Position

func (q *queue) activate() {
	if q.active == nil {
		q.active = &active{reviewAt: never, expireAt: never, compactAt: never, expiryFrom: noIndexKey, dueFrom: noIndexKey}
	}
}

func (q *queue) address() Address { return q.def.address() }

func (def *definition) address() Address {
	if b := def.Binding; b != nil {
		return Address{Kind: Topic, Name: b.Topic}
	}
	return Address{Kind: Queue, Name: def.Name}
}

func (q *queue) levelFor(priority uint8) *priorityLevel {
	if q.levels[priority] == nil {
		q.levels[priority] = &priorityLevel{}
	}
	q.levelMask |= 1 << priority
	return q.levels[priority]
}

// eachLevel visits the priority levels that have messages, highest first.
func (q *queue) eachLevel(visit func(uint8, *priorityLevel) bool) {
	for rest := q.levelMask; rest != 0; {
		priority := uint8(bits.Len16(rest) - 1)
		rest &^= 1 << priority
		if !visit(priority, q.levels[priority]) {
			return
		}
	}
}

// eachPage visits the pages in memory. The visit may remove its own page.
func (q *queue) eachPage(visit func(*page) bool) {
	for _, level := range q.eachLevel {
		for _, pg := range append([]*page(nil), level.pages...) {
			if !pg.removed && !visit(pg) {
				return
			}
		}
	}
}

func (q *queue) unlistLevelIfEmpty(priority uint8) {
	if q.levels[priority].empty() {
		q.levelMask &^= 1 << priority
	}
}

// oldest returns when the oldest message that is not scheduled arrived, or never.
func (q *queue) oldest() int64 {
	oldest := int64(never)
	for _, level := range q.eachLevel {
		_, arrived := level.head()
		oldest = min(oldest, arrived)
	}
	return oldest
}

// count adds a page's messages to the totals. Negative numbers take them off.
func (q *queue) count(pg *page, messages, bytes int64) {
	q.bytes += bytes
	if pg.durable {
		q.durableCount += messages
		q.durableBytes += bytes
		q.countsDirty = true
	}
}

// enqueue gives a page the next sequence numbers, and appends it to its priority level.
func (q *queue) enqueue(u *update, pg *page) {
	pg.queue, pg.first = q, q.nextSeq
	q.nextSeq = pg.end()
	level := q.levelFor(pg.priority)
	level.pages = append(level.pages, pg)
	if pg.durable && q.byStatus[statusReady] < q.markAhead {
		// Marking the messages as possibly delivered now, in the write that stores them, saves their consumer an fsync.
		pg.marked = uint16(min(int64(len(pg.messages)), q.markAhead-q.byStatus[statusReady]))
	}
	q.byStatus[statusReady] += int64(pg.live)
	q.loadedPage(pg)
	u.markDirty(pg)
	if pg.hasLastValue() {
		q.supersede(u, pg)
	}
}

// loadedPage accounts for a page that has come into memory.
func (q *queue) loadedPage(pg *page) {
	q.addResident(pg.footprint())
	if body := pg.body; body != nil {
		pg.body = nil
		q.attachBody(pg, body)
	}
	if pg.expiry != never {
		q.expiring = true
		q.expireAt = min(q.expireAt, pg.expireAt)
	}
}

func (q *queue) addResident(bytes int64) {
	q.residentBytes += bytes
	q.engine.residentBytes.Add(bytes)
}

func (q *queue) attachBody(pg *page, body *record.Segment) {
	pg.body = body
	q.residentBytes += int64(cap(body.Data))
	if body.Users.Add(1) == 1 {
		q.engine.residentBytes.Add(int64(cap(body.Data)))
	}
	_, tailBytes := pg.tail()
	for i := range pg.messages {
		pg.messages[i].size = uint32(int64(body.Size(i)) + tailBytes)
	}
	if body.Grouped && !q.grouped {
		q.grouped, q.regroup = true, true
	}
}

func (q *queue) dropBody(pg *page) {
	if pg.body == nil {
		return
	}
	q.residentBytes -= int64(cap(pg.body.Data))
	if pg.body.Users.Add(-1) == 0 {
		q.engine.residentBytes.Add(-int64(cap(pg.body.Data)))
	}
	pg.body = nil
}

// setStatus is the one place where a message changes state.
func (q *queue) setStatus(pg *page, i int, to status) {
	state := &pg.messages[i]
	q.byStatus[state.status]--
	q.byStatus[to]++
	if state.status == statusReady {
		pg.ready--
	}
	if to == statusReady {
		pg.ready++
	}
	if state.failedBefore() && state.status == statusBackingOff {
		q.retrying--
	}
	if state.failedBefore() && to == statusBackingOff {
		q.retrying++
	}
	state.status = to
}

// remove takes a message out for good, and adds it to counter.
func (q *queue) remove(u *update, pg *page, i int, counter *int64) {
	q.leaveGroup(pg, i)
	q.setStatus(pg, i, statusGone)
	if len(q.annotations) > 0 {
		delete(q.annotations, pg.first+uint64(i))
	}
	*counter++
	pg.live--
	size := int64(pg.messages[i].size)
	if pg.live == 0 {
		size = pg.liveBytes // the messages' sizes are unknown when a page is purged without its body
	}
	pg.liveBytes -= size
	q.count(pg, -1, -size)
	u.markDirty(pg)
	if pg.live > 0 {
		return
	}
	q.forgetLastValue(u, pg)
	q.levels[pg.priority].remove(pg)
	q.unlistLevelIfEmpty(pg.priority)
	q.unloadPage(pg)
}

// unloadPage accounts for a page that leaves memory.
func (q *queue) unloadPage(pg *page) {
	pg.removed = true
	q.dropBody(pg)
	q.addResident(-pg.footprint())
}

// IndependentOfOrder implements [store.Independent]: a dispatch asks the store itself what is safe.
func (*queue) IndependentOfOrder() {}

// Committed implements [store.Waiter]. A write has become safe, so a new page or newly marked messages can be delivered.
func (q *queue) Committed() {
	q.engine.updateQueue(q, func(*update) { q.awaited = 0 })
}
