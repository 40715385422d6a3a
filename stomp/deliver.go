package stomp

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol"
	"github.com/wagglemq/waggle/protocol/message"
	"github.com/wagglemq/waggle/protocol/session"
	"github.com/wagglemq/waggle/stomp/frame"
)

// wholeBodyBytes is the longest body that is written whole even if it exceeds the room in the write.
const wholeBodyBytes = 64 << 10

// outbound is the scratch space for writing messages.
type outbound struct {
	message message.Message
	value   []byte // a header value under construction
}

// download is a body that spans writes. No other frame can go out meanwhile.
type download struct {
	session.Download
	from   *subscription
	ref    engine.Ref
	number int64
}

// writeMessages serves the subscriptions in turn, with one Take each.
func (m *machine) writeMessages(out *protocol.Output) {
	all := &m.subscriptions
	for _, s := range all.news.Poll(m.client) {
		all.ready.Push(s)
	}
	if all.writing == nil && all.ready.Len() == 0 && len(all.needsCredit) == 0 {
		return
	}
	scratch := m.outbounds.Get().(*outbound)
	for m.state == open && m.download == nil && !out.Full() && (all.writing != nil || m.take()) {
		s := all.writing
		if d := s.Front(); d != nil {
			if err := m.writeMessage(out, scratch, s, d); err != nil {
				m.beginClosing(err, nil, false)
			} else if m.download != nil {
				m.continueDownload(out)
			}
			continue
		}
		all.writing = nil
		if s.browseEnded {
			m.endBrowse(out, s)
		}
	}
	scratch.message = message.Message{}
	m.outbounds.Put(scratch)
	m.Flush()
}

// take fetches the deliveries of the next subscription that has news, and reports whether there is one.
func (m *machine) take() bool {
	all := &m.subscriptions
	for all.ready.Len() > 0 {
		s := all.ready.Pop()
		if !s.CanTake() {
			continue
		}
		drained, err := s.Take()
		if err != nil {
			m.beginClosing(err, nil, true)
			return false
		}
		all.writing = s
		s.credit -= int64(s.Taken())
		s.browseEnded = s.browser && drained && s.credit > 0
		if s.browser && s.credit == 0 {
			all.requestCredit(s)
		}
		return true
	}
	return false
}

// writeMessage writes the subscription's next delivery: first the
// subscription's own headers, and then the message's.
func (m *machine) writeMessage(out *protocol.Output, scratch *outbound, s *subscription, d *engine.Delivery) error {
	defer s.Pop() // A message that cannot be read counts as tried, so that it cannot block its queue.
	m.subscriptions.lastNumber++
	start, number := len(out.Bytes), m.subscriptions.lastNumber
	out.Bytes = m.appendSubscriptionHeaders(out.Bytes, s, d, number)

	var shared *rendering
	if shareable(d) && s.transformation == "" {
		shared = m.renderings.find(d, m.decoder.Version)
	}
	var idHash messageIDHash
	var err error
	if shared != nil {
		out.Bytes, idHash = append(out.Bytes, shared.text...), shared.idHash
	} else if idHash, err = m.render(out, scratch, s, d, number); err != nil {
		out.Bytes = out.Bytes[:start]
		return fmt.Errorf("reading message %v: %w", d.ID, err)
	}
	if s.acknowledges() {
		s.unacked.Add(number, d.Ref, idHash)
	}
	if m.download == nil {
		m.endMessage(out, s, d.Ref)
	}
	return nil
}

func (m *machine) appendSubscriptionHeaders(dst []byte, s *subscription, d *engine.Delivery, number int64) []byte {
	v := m.decoder.Version
	dst = s.appendDestinationLine(append(append(dst, "MESSAGE\n"...), s.idLine...), v, d)
	if s.mode != ackAuto {
		dst = appendAckLine(dst, s, number)
	}
	if s.browser {
		dst = frame.AppendHeader(dst, v, hNode.String(), d.Node)
	}
	return dst
}

// appendDestinationLine names where a delivery comes from. Where it can, it keeps the spelling of the SUBSCRIBE, which Spring needs.
func (s *subscription) appendDestinationLine(dst []byte, v frame.Version, d *engine.Delivery) []byte {
	if !s.hasSeveralSources {
		return append(dst, s.destinationLine...)
	}
	source, prefix := session.Source(d), s.topicPrefix
	if source.Kind == engine.AnyKind || source.Name == s.Address().Name || source.Kind == engine.Queue && source.Name != d.Ref.Queue() {
		return append(dst, s.destinationLine...)
	}
	if source.Kind == engine.Queue {
		prefix = "/queue/"
	}
	dst = frame.AppendValue(append(dst, "destination:"...), v, prefix)
	return append(frame.AppendValue(dst, v, source.Name), '\n')
}

func appendAckLine(dst []byte, s *subscription, number int64) []byte {
	return append(strconv.AppendInt(append(dst, s.ackLine...), number, 10), '\n')
}

// render writes the rest of the frame, or leaves its body to m.download.
func (m *machine) render(out *protocol.Output, scratch *outbound, s *subscription, d *engine.Delivery, number int64) (messageIDHash, error) {
	msg, start := &scratch.message, len(out.Bytes)
	msg.Locate(d.Data, d.Tail)
	properties := msg.Properties()
	var body outgoingBody
	if err := body.read(msg, properties.ContentType); err != nil {
		return 0, err
	}
	w := headWriter{out: out.Bytes, version: m.decoder.Version, scratch: scratch.value}
	w.built(hMessageID, appendMessageID(w.scratch[:0], properties.MessageID, &d.ID))
	idHash := m.hashID(w.scratch)
	if body.Kind == message.BodyMap && !m.IgnoreTransformation {
		// As on Classic, a subscriber that asks for no form gets the one that the sender used.
		transformation := cmp.Or(s.transformation, string(msg.Property(hTransformation.String()).Bytes()))
		if body.transform(msg, transformation) {
			w.text(hTransformation, []byte(transformation))
		}
	}
	w.writeBodyHeaders(&body)
	m.writeMessageHeaders(&w, d, msg, &properties)
	out.Bytes, scratch.value = w.out, w.scratch

	// Text is kept whole where it can be: a WebSocket sends a split frame as binary.
	if size := len(body.whole); body.inMemory && (size <= max(out.Room(), wholeBodyBytes) || body.text && size <= 2*out.Limit) {
		out.Bytes = frame.AppendBody(out.Bytes, body.whole)
		if shareable(d) && s.transformation == "" && properties.ReplyTo == nil { // The owner of a temporary reply-to spells it differently.
			m.renderings.offer(d, w.version, out.Bytes[start:], idHash)
		}
		return idHash, nil
	}
	out.Bytes = append(out.Bytes, '\n')
	m.download = &download{Download: session.Download{LeftBytes: body.Size}, from: s, ref: d.Ref, number: number}
	if body.inMemory {
		m.download.Reader = bytes.NewReader(body.whole)
	} else {
		m.download.Reader = body.Reader()
	}
	return idHash, nil
}

// continueDownload reports whether the frame is complete.
func (m *machine) continueDownload(out *protocol.Output) bool {
	d := m.download
	var err error
	out.Bytes, err = d.Append(out.Bytes, max(out.Room(), 1))
	if err != nil {
		// No ERROR fits inside a frame. The client sees it cut short, and drops it.
		out.Continues = true
		m.abandon(engine.Errorf(engine.Evicted, "a large message from %s could not be read to its end: %v", d.from.destination, err), out)
		return false
	}
	out.Continues = d.LeftBytes > 0
	if out.Continues {
		return false
	}
	out.Bytes, m.download = append(out.Bytes, 0), nil
	m.endMessage(out, d.from, d.ref)
	m.Flush()
	return true
}

func (m *machine) endMessage(out *protocol.Output, s *subscription, ref engine.Ref) {
	endFrame(out)
	if s.acknowledges() {
		return
	}
	m.client.Settle(ref, engine.Accept)
	// Granting takes the queue's lock, so credit is topped up only once half is used.
	if !s.browser && s.credit <= s.prefetch/2 {
		m.subscriptions.requestCredit(s)
	}
}

// endBrowse sends ActiveMQ Classic's marker, which is an empty message.
func (m *machine) endBrowse(out *protocol.Output, s *subscription) {
	b := append(append(append(out.Bytes, "MESSAGE\n"...), s.idLine...), s.destinationLine...)
	if s.mode != ackAuto {
		b = appendAckLine(b, s, 0)
	}
	out.Bytes = append(b, "message-id:0\nbrowser:end\n\n\x00"...)
	endFrame(out)
	m.detach(s, true)
}
