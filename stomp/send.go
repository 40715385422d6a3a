package stomp

import (
	"cmp"
	"fmt"
	"unicode/utf8"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/message"
	"github.com/wagglemq/waggle/stomp/frame"
)

// inbound holds one read's messages, which the engine borrows until the flush.
type inbound struct {
	builder     message.Builder
	message     message.Message
	encoded     []byte
	to, replyTo []byte
}

func (in *inbound) reset() {
	in.builder.Reset()
	in.message, in.encoded = message.Message{}, in.encoded[:0]
}

// upload is a long body on its way into the engine's spool.
type upload struct {
	spool *engine.Spool
	text  utf8Stream
}

// send handles a SEND, or one part of it. Its headers are read at the first
// part, so that a bad one is refused before the body, and again at the last.
func (m *machine) send(f *frame.Frame) error {
	if f.Offset > 0 && f.More {
		return m.upload.write(f.Body)
	}
	target, tx, err := m.route()
	if err != nil {
		return err
	}
	if m.inbound == nil {
		m.inbound = m.inbounds.Get().(*inbound)
	}
	in := m.inbound
	if err := m.readMessageHeaders(in, target.Address()); err != nil {
		return err
	}
	text := m.declaresText(f)
	if m.headers.err != nil {
		return m.headers.err
	}

	start := len(in.encoded)
	var tail message.Tail
	if m.upload == nil && !f.More && len(f.Body) < engine.SpoolThreshold {
		in.encoded = append(in.builder.AppendHead(in.encoded, bodyKind(text && utf8.Valid(f.Body)), len(f.Body)), f.Body...)
	} else {
		if err := m.spool(f, in.builder.Durable, text); err != nil || f.More {
			return err
		}
		tail = m.upload.spool
		in.encoded = in.builder.AppendHead(in.encoded, bodyKind(m.upload.text.valid()), int(tail.Size()))
	}
	if err := in.message.Parse(in.encoded[start:len(in.encoded):len(in.encoded)], tail); err != nil {
		return fmt.Errorf("storing the message: %w", err)
	}
	m.upload = nil // the engine takes the spool over
	m.operations.lastSend = m.conn.Send(target, &in.message, tx)
	m.receiptAfter(m.operations.lastSend, nil)
	return nil
}

func (m *machine) route() (*engine.Target, *engine.Tx, error) {
	h := &m.headers
	destination := h.get(hDestination)
	if destination == nil {
		return nil, nil, invalid("SEND has no destination header: add one, such as destination:/queue/orders")
	}
	hint := h.parseKind(hDestinationType.String(), h.get(hDestinationType))
	tx, err := m.namedTransaction()
	if err != nil || h.err != nil {
		return nil, nil, cmp.Or(h.err, err)
	}
	address, err := m.resolve(destination, hint)
	if err != nil {
		return nil, nil, err
	}
	target, err := m.conn.Target(address)
	if tx == nil {
		return target, nil, err
	}
	return target, tx.Tx, err
}

// declaresText decides between a TextMessage and a BytesMessage. Most libraries
// add content-length to everything, so a textual content-type outranks
// ActiveMQ's rule that a length means bytes.
func (m *machine) declaresText(f *frame.Frame) bool {
	switch declared := m.headers.get(hBodyType); {
	case declared == nil:
	case is(declared, "text"):
		return true
	case is(declared, "bytes"):
		return false
	default:
		m.headers.reject(hBodyType.String(), declared, "text or bytes")
	}
	contentType := m.headers.get(hContentType)
	return f.Length < 0 || contentType != nil && !m.IgnoreContentType && message.IsTextual(contentType)
}

func bodyKind(text bool) message.BodyKind {
	if text {
		return message.BodyText
	}
	return message.BodyBytes
}

func (m *machine) spool(f *frame.Frame, durable, text bool) error {
	if m.upload == nil {
		if f.Length > m.maxMessageBytes {
			return engine.Errorf(engine.TooLarge, "the body has %d bytes, over the limit of %d for a message: split it, or raise the limit", f.Length, m.maxMessageBytes)
		}
		m.upload = &upload{spool: m.conn.Spool(durable), text: utf8Stream{failed: !text}}
	}
	return m.upload.write(f.Body)
}

func (u *upload) write(part []byte) error {
	u.text.write(part)
	_, err := u.spool.Write(part)
	return err
}

func (m *machine) discardUpload() {
	if m.upload != nil {
		m.upload.spool.Discard()
		m.upload = nil
	}
}

// utf8Stream validates text whose parts may end inside a character.
type utf8Stream struct {
	unfinished []byte
	failed     bool
}

func (s *utf8Stream) write(part []byte) {
	for len(s.unfinished) > 0 && len(part) > 0 && !s.failed {
		s.unfinished, part = append(s.unfinished, part[0]), part[1:]
		if utf8.FullRune(s.unfinished) {
			s.failed, s.unfinished = !utf8.Valid(s.unfinished), s.unfinished[:0]
		}
	}
	if s.failed {
		return
	}
	for i := len(part) - 1; i >= max(len(part)-utf8.UTFMax, 0); i-- {
		if utf8.RuneStart(part[i]) {
			if !utf8.FullRune(part[i:]) {
				s.unfinished, part = append(s.unfinished, part[i:]...), part[:i]
			}
			break
		}
	}
	s.failed = !utf8.Valid(part)
}

func (s *utf8Stream) valid() bool { return !s.failed && len(s.unfinished) == 0 }
