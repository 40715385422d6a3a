package stomp

import (
	"bytes"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol"
	"github.com/wagglemq/waggle/stomp/frame"
)

// operations follows a connection's work through the engine. Operations finish
// in order, so receipts leave in the order of their frames.
type operations struct {
	receipts   fifo[receipt]
	receiptIDs fifo[byte]
	finished   engine.Op
	// halted means that finished will not move again: the next operation was
	// refused, or the engine has gone. A later receipt would hide that.
	halted bool

	lastSend        engine.Op
	reads           fifo[read]
	unfinishedBytes int
}

type receipt struct {
	op      engine.Op
	idBytes int
	starts  *subscription // gets its credit once the receipt is out
}

// read is the sends of one flush.
type read struct {
	last  engine.Op
	bytes int
}

func (o *operations) flushed(bytes int) {
	o.reads.push(read{o.lastSend, bytes})
	o.unfinishedBytes += bytes
}

func (o *operations) receiptDue() bool {
	return o.receipts.len() > 0 && o.receipts.all()[0].op <= o.finished
}

const receiptBytes = 24

func (o *operations) owedBytes() int { return receiptBytes*o.receipts.len() + o.receiptIDs.len() }

func (o *operations) bufferBytes() int {
	return receiptBytes*cap(o.receipts.items) + cap(o.receiptIDs.items)
}

func (o *operations) shrink() {
	o.receipts.shrink()
	o.receiptIDs.shrink()
	o.reads.shrink()
}

// receiptID returns the id that waits for op, or nil.
func (o *operations) receiptID(op engine.Op) []byte {
	ids := o.receiptIDs.all()
	for _, r := range o.receipts.all() {
		if r.op == op {
			return append([]byte{}, ids[:r.idBytes]...)
		}
		ids = ids[r.idBytes:]
	}
	return nil
}

// receiptAfter queues the current frame's receipt, if it asks for one.
func (m *machine) receiptAfter(op engine.Op, starts *subscription) {
	if id := m.headers.raw(hReceipt); id != nil {
		m.operations.receipts.push(receipt{op, len(id), starts})
		m.operations.receiptIDs.push(id...)
	}
}

// receipted finishes a frame that has no operation of its own.
func (m *machine) receipted(err error) error {
	if err == nil && m.headers.raw(hReceipt) != nil {
		m.receiptAfter(m.conn.Barrier(), nil)
	}
	return err
}

func (m *machine) collectProgress() {
	o := &m.operations
	if o.halted {
		return
	}
	ended := m.conn.Err() // first, so that no progress made before the end is missed
	finished, failures := m.conn.Progress(nil)
	o.finished = finished
	for o.reads.len() > 0 && o.reads.all()[0].last <= finished {
		o.unfinishedBytes -= o.reads.all()[0].bytes
		o.reads.drop(1)
	}
	switch {
	case len(failures) > 0:
		o.finished = failures[0].Op - 1
		m.halt(failures[0].Err, o.receiptID(failures[0].Op))
	case ended != nil && (m.state == open || !m.farewell.woundDown || finished < m.farewell.after):
		m.halt(ended, nil)
	}
}

// halt overrides any other farewell, since its cause came earlier in the stream.
// The client did nothing wrong with the messages that it holds.
func (m *machine) halt(err error, receipt []byte) {
	m.beginClosing(err, nil, true)
	m.farewell.err, m.farewell.receipt = err, bytes.Clone(receipt)
	m.operations.halted = true
}

func (m *machine) writeReceipts(out *protocol.Output) {
	o := &m.operations
	for o.receiptDue() && !out.Full() {
		r := o.receipts.all()[0]
		m.writeReceipt(out, o.receiptIDs.all()[:r.idBytes])
		o.receipts.drop(1)
		o.receiptIDs.drop(r.idBytes)
		if r.starts != nil {
			r.starts.start()
		}
	}
}

func (m *machine) writeReceipt(out *protocol.Output, id []byte) {
	b := frame.AppendValue(append(out.Bytes, "RECEIPT\nreceipt-id:"...), m.decoder.Version, id)
	out.Bytes = append(b, "\n\n\x00"...)
	endFrame(out)
}
