package message

import (
	"fmt"

	"github.com/wagglemq/waggle/protocol/codec"
)

// Field names a field of the properties section.
type Field uint8

// The fields, in the order of their encoding.
const (
	FieldMessageID Field = iota
	FieldUserID
	FieldTo
	FieldSubject
	FieldReplyTo
	FieldCorrelationID
	FieldContentType
	FieldContentEncoding
	FieldExpiryTime
	FieldCreationTime
	FieldGroupID
	FieldGroupSequence
	FieldReplyToGroupID
	fieldCount
)

// Sets of kinds. They are a little wider than the specification's, where
// client libraries let an application choose a near type.
const (
	textKinds    = 1<<codec.KindString | 1<<codec.KindSymbol
	integerKinds = 1<<codec.KindUint | 1<<codec.KindUlong | 1<<codec.KindInt | 1<<codec.KindLong
	idKinds      = textKinds | integerKinds | 1<<codec.KindUUID | 1<<codec.KindBinary
)

var fieldTypes = [fieldCount]struct {
	name, want string
	kinds      uint32
}{
	{"message-id", "string, uuid, ulong or binary", idKinds},
	{"user-id", "binary", 1<<codec.KindBinary | textKinds},
	{"to", "string", textKinds},
	{"subject", "string", textKinds},
	{"reply-to", "string", textKinds},
	{"correlation-id", "string, uuid, ulong or binary", idKinds},
	{"content-type", "symbol", textKinds},
	{"content-encoding", "symbol", textKinds},
	{"absolute-expiry-time", "timestamp", 1 << codec.KindTimestamp},
	{"creation-time", "timestamp", 1 << codec.KindTimestamp},
	{"group-id", "string", textKinds},
	{"group-sequence", "uint", 1<<codec.KindUint | 1<<codec.KindInt},
	{"reply-to-group-id", "string", textKinds},
}

func fieldFits(f int, k codec.Kind) bool {
	return k == codec.KindNull || f >= len(fieldTypes) || fieldTypes[f].kinds&(1<<k) != 0
}

func checkProperties(list codec.Value) error {
	if k := list.Kind(); k != codec.KindList && k != codec.KindNull {
		return fmt.Errorf("expected list, found %s", k)
	}
	if allSimple(list, fieldFits) {
		return nil
	}
	if _, err := codec.Validate(list); err != nil {
		return err
	}
	items, _ := list.Items()
	for f := 0; len(items) > 0; f++ {
		if k := codec.KindOf(items[0]); !fieldFits(f, k) {
			return fmt.Errorf("%s: expected %s, found %s", fieldTypes[f].name, fieldTypes[f].want, k)
		}
		_, items = codec.Split(items)
	}
	return nil
}

// Field returns one field of the properties section, or null.
func (m *Message) Field(f Field) codec.Value { return m.value(sectionProperties).Index(int(f)) }

// fields is the properties section taken apart. A null field is nil.
type fields [fieldCount]codec.Value

func (f *fields) read(list codec.Value) {
	items, _ := list.Items()
	for i := 0; i < len(f) && len(items) > 0; i++ {
		if items[0] == codec.CodeNull {
			items = items[1:]
		} else {
			f[i], items = codec.Split(items)
		}
	}
}

// Properties is the properties section. What is absent is nil or 0.
type Properties struct {
	// MessageID and CorrelationID are encoded: see [AppendMessageID] and [EncodeID].
	MessageID, CorrelationID     codec.Value
	UserID, To, Subject, ReplyTo []byte
	ContentType, ContentEncoding []byte
	ExpiresMillis, CreatedMillis int64
	GroupID, ReplyToGroupID      []byte
	GroupSequence                uint32
	HasGroupSequence             bool
}

// Properties decodes the properties section without allocating.
func (m *Message) Properties() Properties {
	var f fields
	f.read(m.value(sectionProperties))
	p := Properties{
		MessageID:       f[FieldMessageID],
		CorrelationID:   f[FieldCorrelationID],
		UserID:          f[FieldUserID].Bytes(),
		To:              f[FieldTo].Bytes(),
		Subject:         f[FieldSubject].Bytes(),
		ReplyTo:         f[FieldReplyTo].Bytes(),
		ContentType:     f[FieldContentType].Bytes(),
		ContentEncoding: f[FieldContentEncoding].Bytes(),
		GroupID:         f[FieldGroupID].Bytes(),
		ReplyToGroupID:  f[FieldReplyToGroupID].Bytes(),
	}
	p.ExpiresMillis, _ = f[FieldExpiryTime].Int()
	p.CreatedMillis, _ = f[FieldCreationTime].Int()
	sequence, ok := f[FieldGroupSequence].Int()
	p.GroupSequence, p.HasGroupSequence = uint32(sequence), ok
	return p
}

// appendTo appends the section, or nothing if every field is absent.
func (p *Properties) appendTo(dst []byte) []byte {
	w := beginFields(dst)
	w.encoded(p.MessageID)
	w.text(codec.AppendBinary[[]byte], p.UserID)
	w.text(codec.AppendString[[]byte], p.To)
	w.text(codec.AppendString[[]byte], p.Subject)
	w.text(codec.AppendString[[]byte], p.ReplyTo)
	w.encoded(p.CorrelationID)
	w.text(codec.AppendSymbol[[]byte], p.ContentType)
	w.text(codec.AppendSymbol[[]byte], p.ContentEncoding)
	w.timestamp(p.ExpiresMillis)
	w.timestamp(p.CreatedMillis)
	w.text(codec.AppendString[[]byte], p.GroupID)
	if p.HasGroupSequence {
		w.wrote(codec.AppendUint(w.buf, p.GroupSequence))
	} else {
		w.null()
	}
	w.text(codec.AppendString[[]byte], p.ReplyToGroupID)
	return w.end()
}

// fieldWriter writes a properties section and leaves off its trailing nulls.
type fieldWriter struct {
	buf                []byte
	start, mark, count int
	keptSize, kept     int // as of the last field that was not null
}

func beginFields(dst []byte) fieldWriter {
	w := fieldWriter{start: len(dst)}
	w.buf, w.mark = codec.BeginList(sectionProperties.appendDescriptor(dst))
	return w
}

func (w *fieldWriter) null() {
	w.buf = codec.AppendNull(w.buf)
	w.count++
}

func (w *fieldWriter) wrote(buf []byte) {
	w.count++
	w.buf, w.keptSize, w.kept = buf, len(buf), w.count
}

func (w *fieldWriter) encoded(v codec.Value) {
	if v.IsNull() {
		w.null()
	} else {
		w.wrote(append(w.buf, v...))
	}
}

func (w *fieldWriter) text(encode func(dst, v []byte) []byte, v []byte) {
	if v == nil {
		w.null()
	} else {
		w.wrote(encode(w.buf, v))
	}
}

func (w *fieldWriter) timestamp(millis int64) {
	if millis == 0 {
		w.null()
	} else {
		w.wrote(codec.AppendTimestamp(w.buf, millis))
	}
}

func (w *fieldWriter) end() []byte {
	if w.kept == 0 {
		return w.buf[:w.start]
	}
	return codec.EndList(w.buf[:w.keptSize], w.mark, w.kept)
}
