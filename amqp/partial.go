package amqp

import (
	"bytes"

	"github.com/wagglemq/waggle/amqp/frame"
	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/message"
)

// partial is a delivery whose last transfer has not come. Its first
// [engine.SpoolThreshold] bytes gather in memory and the rest go to a spool.
type partial struct {
	incoming
	tag     []byte
	format  uint32
	resumed bool

	size  int64
	data  []byte
	spool *engine.Spool
	// refusal makes the rest of the message go nowhere.
	refusal *frame.Error
}

func (in *inbound) beginDelivery(t *frame.Transfer) {
	c := in.session.conn
	p := &partial{
		incoming: incoming{id: t.DeliveryID.Value, senderSettles: in.senderSettles},
		tag:      bytes.Clone(t.Tag),
		format:   t.Format.Value,
		data:     c.assembly,
	}
	if p.format != 0 {
		p.refusal = frame.Errorf(frame.NotImplemented, "message-format %#x is not supported: use 0", p.format)
	}
	in.partial, c.assembly = p, nil
}

func (in *inbound) continueDelivery(t *frame.Transfer, payload []byte) {
	p := in.partial
	p.resumed = p.resumed || t.Resume
	// No link is resumed here, so no resumed delivery is known, and section
	// 2.7.5 has those ignored.
	if t.Aborted || p.resumed && !t.More {
		in.dropPartial()
		in.topUp()
		return
	}
	if violation := in.readContinuation(t, len(payload)); violation != nil {
		in.violate(t, violation)
		return
	}
	if p.refusal == nil && !p.resumed {
		p.refusal = in.store(payload)
	}
	if p.refusal != nil {
		in.dropContent()
	}
	if t.More {
		return
	}
	if p.refusal == nil {
		p.refusal = in.submitPartial()
	}
	in.dropPartial()
	in.finishDelivery(&p.incoming, p.tag, p.refusal)
	in.topUp()
}

// readContinuation returns the rule, if any, that a frame of a partial delivery breaks.
func (in *inbound) readContinuation(t *frame.Transfer, size int) *frame.Error {
	p := in.partial
	if t.DeliveryID.Or(p.id) != p.id || t.Format.Or(p.format) != p.format || t.Tag != nil && !bytes.Equal(t.Tag, p.tag) {
		return frame.Errorf(frame.InvalidField, "a transfer changes the delivery-id, delivery-tag or message-format of the unfinished delivery %d", p.id)
	}
	before := p.tx
	refusal, violation := in.readTransfer(&p.incoming, t)
	if p.tx != before {
		p.tx.partials++
	}
	if p.refusal == nil {
		p.refusal = refusal
	}
	if p.size += int64(size); p.size > in.maxBytes && violation == nil {
		return frame.Errorf(frame.MessageSizeExceeded, "the message is over the limit of %d bytes: split it, or raise the limit", in.maxBytes)
	}
	return violation
}

func (in *inbound) store(payload []byte) *frame.Error {
	c, p := in.session.conn, in.partial
	if p.spool == nil && len(p.data) >= engine.SpoolThreshold {
		if refusal := in.startSpool(); refusal != nil {
			return refusal
		}
	}
	if p.spool != nil {
		_, err := p.spool.Write(payload)
		return c.refusal(err)
	}
	if c.partialBytes+len(payload) > c.Limits.BufferBytes {
		return frame.Errorf(frame.ResourceLimitExceeded, "unfinished messages on this connection are over the limit of %d bytes: send fewer large messages at once", c.Limits.BufferBytes)
	}
	c.partialBytes += len(payload)
	p.data = append(p.data, payload...)
	return nil
}

// startSpool keeps in memory only the start of the message, which the engine
// holds for as long as the message is queued.
func (in *inbound) startSpool() *frame.Error {
	c, p := in.session.conn, in.partial
	keep, known := message.HeadSize(p.data)
	if !known {
		return frame.Errorf(frame.ResourceLimitExceeded, "the sections before the body are over the limit of %d bytes: move data into the body", engine.SpoolThreshold)
	}
	// Parsing the head alone finds the durable flag; submit judges the whole.
	_ = c.message.Parse(p.data[:keep], nil)
	p.spool = c.client.Spool(c.message.Durable)
	// With the body's first bytes in memory, its kind can be told without the disk.
	const bodyStart = 256
	keep = min(keep+bodyStart, len(p.data))
	_, err := p.spool.Write(p.data[keep:])
	c.partialBytes -= len(p.data) - keep
	p.data, c.assembly = bytes.Clone(p.data[:keep]), p.data[:0]
	return c.refusal(err)
}

func (in *inbound) submitPartial() *frame.Error {
	p := in.partial
	var tail message.Tail
	if p.spool != nil {
		tail = p.spool
	}
	refusal := in.submit(&p.incoming, p.data, tail)
	if refusal == nil {
		p.spool = nil
		in.session.conn.client.Flush() // frees p.data for the next message
	}
	return refusal
}

func (in *inbound) dropContent() {
	c, p := in.session.conn, in.partial
	if p.spool != nil {
		p.spool.Discard()
	}
	c.partialBytes -= len(p.data)
	if cap(p.data) > cap(c.assembly) {
		c.assembly = p.data[:0]
	}
	p.data, p.spool = nil, nil
}

func (in *inbound) dropPartial() {
	if in.partial == nil {
		return
	}
	in.dropContent()
	if tx := in.partial.tx; tx != nil {
		tx.partials--
	}
	in.partial = nil
}
