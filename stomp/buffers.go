package stomp

import (
	"sync/atomic"
	"time"

	"github.com/wagglemq/waggle/engine"
)

const (
	// freeBufferBytes is what a connection may hold whatever the others do.
	freeBufferBytes = 16 << 10
	// Reading pauses while this much is sent and unfinished, or this much is
	// owed in receipts. Acknowledgements still get through until then.
	maxUnfinishedBytes = 8 << 20
	maxReceiptBytes    = 4 << 20
	// shrinkAfter is how long spare memory is kept for the next burst.
	shrinkAfter = 2 * time.Second

	turnLength = 250 * time.Millisecond
	turnRetry  = 10 * time.Millisecond
)

// budget is the memory that all connections have for unfinished frames and
// unread receipts. Once a quarter is gone, those in the middle of a large frame
// read in turns, so that some finish before others grow. When all is gone, a
// frame that grows is refused.
type budget struct {
	limitBytes int64
	usedBytes  atomic.Int64
	// turns holds when each ends, in Unix nanoseconds: a client that stops
	// sending cannot keep one.
	turns [8]atomic.Int64
}

func (b *budget) tight() bool { return b.usedBytes.Load() > b.limitBytes/4 }

// share is one connection's part of the budget.
type share struct {
	bytes    int64
	shrinkAt time.Time
	turn     *atomic.Int64
	turnEnds int64
	retryAt  time.Time // set while it waits for a turn
}

func (s *share) takeTurn(b *budget, now time.Time) bool {
	if s.turnEnds > now.UnixNano() {
		return true
	}
	for i := range b.turns {
		turn, ends := &b.turns[i], now.Add(turnLength).UnixNano()
		if old := turn.Load(); old <= now.UnixNano() && turn.CompareAndSwap(old, ends) {
			s.turn, s.turnEnds = turn, ends
			return true
		}
	}
	return false
}

func (s *share) endTurn() {
	if s.turn != nil {
		s.turn.CompareAndSwap(s.turnEnds, 0)
		s.turn, s.turnEnds = nil, 0
	}
}

// awaitTurn decides whether the connection may read on.
func (m *machine) awaitTurn() {
	s := &m.share
	s.retryAt = time.Time{}
	if s.bytes == 0 || !m.decoder.InFrame() || !m.budget.tight() {
		s.endTurn()
	} else if !s.takeTurn(&m.budget, m.now) {
		s.retryAt = m.now.Add(turnRetry)
	}
}

func (m *machine) paused() bool {
	owed := m.operations.owedBytes()
	return m.blocked || !m.share.retryAt.IsZero() || m.operations.unfinishedBytes > maxUnfinishedBytes ||
		owed > maxReceiptBytes || owed > freeBufferBytes/4 && m.budget.tight()
}

// chargeBuffers settles the connection's account with the budget.
func (m *machine) chargeBuffers() {
	if m.state == done {
		return
	}
	s := &m.share
	if !s.shrinkAt.IsZero() && !m.now.Before(s.shrinkAt) || m.bufferBytes() > freeBufferBytes && m.budget.tight() {
		m.decoder.Shrink()
		m.operations.shrink()
		m.subscriptions.shrink()
		s.shrinkAt = time.Time{}
	} else if s.shrinkAt.IsZero() && (m.bufferBytes() > 1024 && !m.decoder.InFrame() || m.subscriptions.grown) {
		s.shrinkAt = m.now.Add(shrinkAfter)
	}
	growth := int64(max(m.bufferBytes()-freeBufferBytes, 0)) - s.bytes
	if growth == 0 {
		return
	}
	s.bytes += growth
	if m.budget.usedBytes.Add(growth) > m.budget.limitBytes && growth > 0 && m.decoder.InFrame() {
		m.beginClosing(engine.Errorf(engine.LimitExceeded,
			"the broker's %d bytes for unfinished STOMP frames are in use: try again later, or raise its memory limit", m.budget.limitBytes),
			m.decoder.Current().Get("receipt"), true)
	}
}

func (m *machine) bufferBytes() int {
	bytes := m.decoder.BufferBytes() + m.operations.bufferBytes() + cap(m.backlog)
	if m.upload != nil {
		bytes += int(min(m.upload.spool.Size(), engine.SpoolBufferBytes))
	}
	return bytes
}

// fifo is a queue that reuses its memory.
type fifo[T any] struct {
	items []T
	head  int
}

func (q *fifo[T]) len() int { return len(q.items) - q.head }

// all is valid until the next push.
func (q *fifo[T]) all() []T { return q.items[q.head:] }

func (q *fifo[T]) push(items ...T) {
	if len(q.items)+len(items) > cap(q.items) && q.head >= q.len() {
		kept := copy(q.items, q.all())
		clear(q.items[kept:])
		q.items, q.head = q.items[:kept], 0
	}
	q.items = append(q.items, items...)
}

func (q *fifo[T]) drop(n int) {
	clear(q.items[q.head : q.head+n])
	if q.head += n; q.head == len(q.items) {
		q.items, q.head = q.items[:0], 0
	}
}

func (q *fifo[T]) shrink() {
	if cap(q.items) > 4*q.len() {
		q.items, q.head = append([]T(nil), q.all()...), 0
	}
}
