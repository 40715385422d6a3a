package stomp

import (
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
)

// tight reports whether half of the shared budget is gone. From then on bodies
// go to the engine's spool early, and spare memory is given up at once.
func (a *adapter) tight() bool { return a.bufferedBytes.Load() > a.BufferBytes/2 }

func (m *machine) chooseBodyBuffer() {
	switch {
	case m.state != open:
	case m.tight():
		m.decoder.BodyBufferBytes = freeBufferBytes / 4
	default:
		m.decoder.BodyBufferBytes = engine.SpoolThreshold
	}
}

func (m *machine) paused() bool {
	owed := m.operations.owedBytes()
	return m.blocked || m.operations.unfinishedBytes > maxUnfinishedBytes ||
		owed > maxReceiptBytes || owed > freeBufferBytes/4 && m.tight()
}

// chargeBuffers settles this connection's account with the shared budget.
func (m *machine) chargeBuffers() {
	if m.state == done {
		return
	}
	if !m.shrinkAt.IsZero() && !m.now.Before(m.shrinkAt) || m.bufferBytes() > freeBufferBytes && m.tight() {
		m.decoder.Shrink()
		m.operations.shrink()
		m.subscriptions.shrink()
		m.shrinkAt = time.Time{}
	} else if m.shrinkAt.IsZero() && (m.bufferBytes() > 1024 && !m.decoder.InFrame() || m.subscriptions.grown) {
		m.shrinkAt = m.now.Add(shrinkAfter)
	}
	charge := int64(max(m.bufferBytes()-freeBufferBytes, 0))
	if charge == m.chargedBytes {
		return
	}
	grew := charge > m.chargedBytes
	total := m.bufferedBytes.Add(charge - m.chargedBytes)
	m.chargedBytes = charge
	if grew && total > m.BufferBytes && m.decoder.BufferBytes() > freeBufferBytes && m.decoder.InHead() {
		m.beginClosing(engine.Errorf(engine.LimitExceeded,
			"the broker's %d bytes for unfinished STOMP frames are in use: send smaller headers, or try again later", m.BufferBytes), nil, false)
	}
}

func (m *machine) bufferBytes() int {
	return m.decoder.BufferBytes() + m.operations.bufferBytes() + cap(m.backlog)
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
