package waggle

import (
	"bytes"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/codec"
	"github.com/wagglemq/waggle/protocol/message"
)

// Message is an interceptor's view of a message, whatever protocol it came by.
// It, and a reader of its body, are valid only during the call.
type Message struct {
	encoded message.Message
	address engine.Address
	id      engine.MessageID
	count   uint32
}

// Destination returns where the message was sent: "/queue/NAME" or "/topic/NAME".
func (m *Message) Destination() string { return m.address.String() }

// ID returns the broker's id of the message. It is empty in Send, before there is one.
func (m *Message) ID() string {
	if m.id == (engine.MessageID{}) {
		return ""
	}
	return m.id.String()
}

// Redeliveries counts the earlier deliveries that failed or may have happened.
func (m *Message) Redeliveries() int { return int(m.count) }

// Durable reports whether the message is to survive a restart.
func (m *Message) Durable() bool { return m.encoded.Durable }

// Size returns the length of the encoded message.
func (m *Message) Size() int64 { return m.encoded.Size() }

// CorrelationID returns the correlation id as JMS spells it, or "".
func (m *Message) CorrelationID() string {
	return string(message.AppendCorrelationID(nil, m.encoded.Field(message.FieldCorrelationID)))
}

// Body returns a reader of the text or bytes. A map, list or other typed body reads as JSON.
func (m *Message) Body() (io.Reader, error) {
	body, err := m.encoded.Body()
	if err != nil {
		return nil, err
	}
	if !body.Kind.Typed() {
		return body.Reader(), nil
	}
	text, err := body.AppendJSON(nil)
	return bytes.NewReader(text), err
}

// Property returns an application property, which is a header in STOMP, or nil.
// Its type is one that SetProperty takes; any other value comes as text.
func (m *Message) Property(name string) any { return goValue(m.encoded.Property(name)) }

// Annotation returns an AMQP message annotation, as Property does.
func (m *Message) Annotation(name string) any { return goValue(m.encoded.Annotation(name)) }

// SetProperty sets an application property to a string, bool, integer, float, []byte or time.Time.
func (m *Message) SetProperty(name string, value any) error {
	return m.edit(name, value, message.Edit{SetProperties: []message.Pair{{Key: name, Value: value}}})
}

// SetAnnotation sets an AMQP message annotation, which leaves the bare message
// as it was sent. Names of one's own start with "x-opt-".
func (m *Message) SetAnnotation(name string, value any) error {
	return m.edit(name, value, message.Edit{SetAnnotations: []message.Pair{{Key: name, Value: value}}})
}

func (m *Message) edit(name string, value any, edit message.Edit) error {
	text, _ := value.(string)
	if !isSimple(value) || name == "" || !utf8.ValidString(name) || !utf8.ValidString(text) {
		return fmt.Errorf("waggle: cannot set %q to this %T: use a UTF-8 name, and UTF-8 text, a bool, a number, []byte or time.Time", name, value)
	}
	m.encoded.Locate(m.encoded.AppendEdited(nil, edit), m.encoded.Tail)
	return nil
}

func isSimple(value any) bool {
	switch value.(type) {
	case string, bool, []byte, time.Time, float32, float64, int, int8, int16, int32, int64, uint, uint8, uint16, uint32, uint64:
		return true
	}
	return false
}

func goValue(encoded codec.Value) any {
	if encoded.IsNull() {
		return nil
	}
	value, _, _ := codec.Decode(encoded)
	if stamp, ok := value.(codec.Timestamp); ok {
		return stamp.Time()
	} else if isSimple(value) {
		return value
	}
	return string(message.AppendPlain(nil, encoded))
}
