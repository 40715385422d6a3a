package stomp

import (
	"bytes"
	"fmt"
	"io"
	"slices"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol"
	"github.com/wagglemq/waggle/protocol/message"
	"github.com/wagglemq/waggle/stomp/frame"
)

// wholeBodyBytes is the longest body that goes into a write with no room for it.
const wholeBodyBytes = 64 << 10

// batch is one Take.
type batch struct {
	from       *subscription
	deliveries []engine.Delivery
	written    int
	endsBrowse bool
	message    message.Message
	scratch    []byte
}

// download is a body that spans writes. No other frame can go out meanwhile.
type download struct {
	from      *subscription
	ref       engine.Ref
	number    uint64
	body      io.Reader
	leftBytes int64
}

// writeMessages serves the subscriptions in turn, a batch each.
func (m *machine) writeMessages(out *protocol.Output) {
	all := &m.subscriptions
	all.pending = m.conn.Pending(all.pending[:0])
	for _, consumer := range all.pending {
		if s := consumer.Owner().(*subscription); !s.ready {
			s.ready = true
			all.ready.push(s)
		}
	}
	clear(all.pending)

	wrote := len(out.Bytes)
	for m.state == open && m.download == nil && !out.Full() && (m.batch != nil || m.take()) {
		b := m.batch
		if b.written < len(b.deliveries) {
			b.written++
			if err := m.writeMessage(out, b, &b.deliveries[b.written-1]); err != nil {
				m.beginClosing(err, nil, false)
			}
			continue
		}
		if b.endsBrowse {
			m.endBrowse(out, b.from)
		}
		m.returnBatch()
	}
	if len(out.Bytes) > wrote || len(all.starved) > 0 {
		m.flush()
	}
}

// take fills m.batch from the next subscription that has news.
func (m *machine) take() bool {
	all := &m.subscriptions
	for all.ready.len() > 0 {
		s := all.ready.all()[0]
		all.ready.drop(1)
		if s.ready = false; s.closed {
			continue
		}
		b := m.batches.Get().(*batch)
		m.batch, b.from = b, s
		deliveries, drained, err := s.consumer.Take(b.deliveries[:0])
		if err != nil {
			m.returnBatch()
			m.beginClosing(err, nil, true)
			return false
		}
		b.deliveries = deliveries
		s.taken += int64(len(deliveries))
		s.credit -= int64(len(deliveries))
		if s.browser && drained {
			b.endsBrowse = s.credit > 0
		}
		if s.browser && s.credit == 0 {
			all.starve(s)
		}
		return true
	}
	return false
}

// returnBatch ends the batch. What was not written has not been tried.
func (m *machine) returnBatch() {
	b := m.batch
	if b == nil {
		return
	}
	for i := b.written; i < len(b.deliveries); i++ {
		m.conn.Settle(b.deliveries[i].Ref, engine.Release)
	}
	clear(b.deliveries)
	*b = batch{deliveries: b.deliveries[:0], scratch: b.scratch}
	m.batches.Put(b)
	m.batch = nil
}

// writeMessage writes the subscription's own headers, and then the message's.
func (m *machine) writeMessage(out *protocol.Output, b *batch, d *engine.Delivery) error {
	s, start := b.from, len(out.Bytes)
	m.subscriptions.lastNumber++
	held := heldMessage{ref: d.Ref, number: m.subscriptions.lastNumber}
	out.Bytes = m.appendSubscriptionHeaders(out.Bytes, s, d, held.number)

	var shared *rendering
	if shareable(d) {
		shared = m.renderings.find(d, m.decoder.Version)
	}
	if shared != nil {
		out.Bytes, held.idHash = append(out.Bytes, shared.text...), shared.idHash
	} else if err := m.render(out, b, d, &held); err != nil {
		out.Bytes = out.Bytes[:start]
		return fmt.Errorf("reading message %v: %w", d.ID, err)
	}
	if s.mode != ackAuto && !s.browser {
		s.held.push(held)
	}
	if m.download != nil {
		m.continueDownload(out)
	} else {
		m.endMessage(out, s, d.Ref)
	}
	return nil
}

func (m *machine) appendSubscriptionHeaders(dst []byte, s *subscription, d *engine.Delivery, number uint64) []byte {
	v := m.decoder.Version
	dst = append(append(dst, "MESSAGE\n"...), s.idLine...)
	if s.wildcard && d.Address.Kind == engine.Topic {
		dst = frame.AppendValue(append(dst, "destination:"...), v, s.topicPrefix)
		dst = append(frame.AppendValue(dst, v, d.Address.Name), '\n')
	} else {
		dst = append(dst, s.destinationLine...) // Spring matches it exactly
	}
	if s.mode != ackAuto {
		dst = append(appendAckID(append(dst, "ack:"...), s, number), '\n')
	}
	if s.browser {
		dst = frame.AppendHeader(dst, v, hNode.String(), d.Node)
	}
	return dst
}

// render writes the rest of the frame, or leaves its body to m.download.
func (m *machine) render(out *protocol.Output, b *batch, d *engine.Delivery, held *heldMessage) error {
	msg, start := &b.message, len(out.Bytes)
	msg.Locate(d.Data, d.Tail)
	properties := msg.Properties()
	var body outgoingBody
	if err := body.read(msg, properties.ContentType); err != nil {
		return err
	}
	w := headWriter{out: out.Bytes, version: m.decoder.Version, scratch: b.scratch}
	w.built(hMessageID, appendMessageID(w.scratch[:0], properties.MessageID, &d.ID))
	held.idHash = m.hashID(w.scratch)
	w.writeBodyHeaders(&body)
	m.writeMessageHeaders(&w, d, msg, &properties)
	out.Bytes, b.scratch = w.out, w.scratch

	// Text is kept whole where it can be: a WebSocket sends a split frame as binary.
	if size := len(body.whole); body.inMemory && (size <= max(out.Room(), wholeBodyBytes) || body.text && size <= 2*out.Limit) {
		out.Bytes = frame.AppendBody(out.Bytes, body.whole)
		if shareable(d) && properties.ReplyTo == nil { // its owner spells a temporary destination differently
			m.renderings.offer(d, w.version, out.Bytes[start:], held.idHash)
		}
		return nil
	}
	out.Bytes = append(out.Bytes, '\n')
	m.download = &download{from: b.from, ref: d.Ref, number: held.number, leftBytes: body.Size}
	if body.inMemory {
		m.download.body = bytes.NewReader(body.whole)
	} else {
		m.download.body = body.Reader()
	}
	return nil
}

// continueDownload reports whether the frame is complete.
func (m *machine) continueDownload(out *protocol.Output) bool {
	d, start := m.download, len(out.Bytes)
	size := int(min(d.leftBytes, int64(max(out.Room(), 1))))
	out.Bytes = slices.Grow(out.Bytes, size)[:start+size]
	if _, err := io.ReadFull(d.body, out.Bytes[start:]); err != nil {
		// No ERROR fits inside a frame. The client sees it cut short, and drops it.
		out.Bytes, out.Continues = out.Bytes[:start], true
		m.abandon(engine.Errorf(engine.Evicted, "a large message from %s could not be read to its end: %v", d.from.destination, err), out)
		return false
	}
	d.leftBytes -= int64(size)
	if out.Continues = d.leftBytes > 0; out.Continues {
		return false
	}
	out.Bytes, m.download = append(out.Bytes, 0), nil
	m.endMessage(out, d.from, d.ref)
	m.flush()
	return true
}

func (m *machine) endMessage(out *protocol.Output, s *subscription, ref engine.Ref) {
	endFrame(out)
	if s.mode != ackAuto && !s.browser {
		return
	}
	m.conn.Settle(ref, engine.Accept)
	s.taken--
	// Granting takes the queue's lock, so an open window is topped up only now and then.
	if !s.browser && s.credit <= s.window/2 {
		m.subscriptions.starve(s)
	}
}

// endBrowse sends ActiveMQ Classic's marker, which is an empty message.
func (m *machine) endBrowse(out *protocol.Output, s *subscription) {
	b := append(append(append(out.Bytes, "MESSAGE\n"...), s.idLine...), s.destinationLine...)
	if s.mode != ackAuto {
		b = append(appendAckID(append(b, "ack:"...), s, 0), '\n')
	}
	out.Bytes = append(b, "message-id:0\nbrowser:end\n\n\x00"...)
	endFrame(out)
	m.detach(s, true)
}
