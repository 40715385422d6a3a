package artemis

import (
	"bytes"
	"encoding/hex"

	"github.com/wagglemq/waggle/artemis/corefilter"
	"github.com/wagglemq/waggle/artemis/packet"
	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/jms"
	"github.com/wagglemq/waggle/protocol/message"
	"github.com/wagglemq/waggle/protocol/session"
)

// The properties in which Core carries what JMS and AMQP have headers for.
const (
	propertyCorrelationID   = "JMSCorrelationID"
	propertyType            = "JMSType"
	propertyReplyTo         = "JMSReplyTo"
	propertyGroupID         = message.PropertyGroupID
	propertyGroupSequence   = "_AMQ_GROUP_SEQUENCE"
	propertyDeliveryTime    = "_AMQ_SCHED_DELIVERY"
	propertyUser            = "_AMQ_VALIDATED_USER"
	propertyRouting         = "_AMQ_ROUTING_TYPE"
	propertyConnection      = corefilter.ConnectionProperty
	propertyLargeSize       = "_AMQ_LARGE_SIZE"
	propertyCompressed      = "_AMQ_LARGE_COMPRESSED"
	propertyContentType     = "_AMQ_CONTENT_TYPE"
	propertyContentEncoding = "JMS_AMQP_ContentEncoding"
	propertyReplyToGroupID  = "JMS_AMQP_ReplyToGroupID"
	// propertyNativeID holds a message id that is not a time-based UUID, which is all that Core's header can hold.
	propertyNativeID = "NATIVE_MESSAGE_ID"
)

// annotationBodyType keeps the type of a body that the Core API wrote in a layout of its own.
const annotationBodyType = "x-opt-core-body-type"

// deadLetterProperties names the annotations of a dead letter as Artemis's clients know them.
var deadLetterProperties = [...]struct{ annotation, property string }{
	{engine.AnnotationOriginAddress, "_AMQ_ORIG_ADDRESS"},
	{engine.AnnotationOriginQueue, "_AMQ_ORIG_QUEUE"},
	{engine.AnnotationReason, "_AMQ_DEAD_LETTER_REASON"},
}

// beginProperties appends all of a message that follows its body. The caller may add properties, and ends them.
func (m *machine) beginProperties(dst []byte, scratch *outbound, d *engine.Delivery) packet.PropertyWriter {
	stored, h := &scratch.message, &scratch.headers
	h.Read(stored)
	hasUUID := parseUUID(&scratch.uuid, h.MessageID)
	if !hasUUID {
		scratch.uuid = timeBased(d.ID)
	}
	header := packet.Header{
		ID: m.lastNumber, UUID: scratch.uuid[:], Type: bodyType(scratch), Durable: h.Persistent,
		ExpirationMillis: d.ExpiresMillis, TimestampMillis: h.TimestampMillis, Priority: int8(h.Priority),
	}
	w := packet.BeginProperties(dst, &header, coreName(d.Address))
	for key, value := range stored.ApplicationProperties().Pairs {
		if name := key.Bytes(); !steersClient(name) && !repeatsAnnotation(stored, name) {
			w.Add(name, jms.ValueOf(value))
		}
	}
	addHeaders(&w, h)
	w.AddNamed(propertyRouting, jms.Value{Type: jms.Byte, Number: int64(routingOf(d.Address))})
	if d.DueMillis != 0 {
		w.AddNamed(propertyDeliveryTime, jms.Value{Type: jms.Long, Number: d.DueMillis})
	}
	if len(h.ReplyTo.Name) > 0 {
		scratch.text = m.appendReplyTo(scratch.text[:0], stored, h.ReplyTo.Name)
		addString(&w, propertyReplyTo, scratch.text)
	}
	if !hasUUID && h.MessageID != nil {
		addString(&w, propertyNativeID, h.MessageID)
		if len(h.ReplyTo.Name) > 0 && len(h.MessageID) <= maxRememberedIDBytes {
			m.requestIDs.put(string(appendMessageID(nil, header.UUID)), string(h.MessageID))
		}
	}
	for _, name := range deadLetterProperties {
		addString(&w, name.property, stored.Annotation(name.annotation).Bytes())
	}
	return w
}

// repeatsAnnotation reports whether a property is one that is written from a dead letter's annotation.
func repeatsAnnotation(stored *message.Message, property []byte) bool {
	for _, name := range deadLetterProperties {
		if name.property == string(property) {
			return !stored.Annotation(name.annotation).IsNull()
		}
	}
	return false
}

// maxRememberedIDBytes bounds an entry of adapter.requestIDs.
const maxRememberedIDBytes = 256

// steersClient reports whether a client acts on a property of this name, and
// fails or loses the message if a sender of another protocol has set it.
func steersClient(name []byte) bool {
	switch string(name) {
	case propertyForcedSequence, propertyCompressed, propertyLargeSize, propertyDeliveryTime, propertyUser:
		return true
	}
	return false
}

func bodyType(scratch *outbound) packet.BodyType {
	if scratch.body.Type == message.TypeBytes {
		if original, kept := scratch.message.Annotation(annotationBodyType).Int(); kept {
			return packet.BodyType(original)
		}
	}
	return packet.BodyTypeOf(&scratch.body)
}

func addHeaders(w *packet.PropertyWriter, h *jms.Headers) {
	if h.CorrelationIsBytes {
		w.AddNamed(propertyCorrelationID, jms.Value{Type: jms.Bytes, Content: h.CorrelationID})
	} else {
		addString(w, propertyCorrelationID, h.CorrelationID)
	}
	addString(w, propertyType, h.Type)
	addString(w, propertyGroupID, h.GroupID)
	if h.HasGroupSequence {
		w.AddNamed(propertyGroupSequence, jms.Value{Type: jms.Int, Number: int64(h.GroupSequence)})
	}
	addString(w, propertyUser, h.UserID)
	if string(h.ContentType) != message.ContentTypeObject {
		addString(w, propertyContentType, h.ContentType)
	}
	addString(w, propertyContentEncoding, h.ContentEncoding)
	addString(w, propertyReplyToGroupID, h.ReplyToGroupID)
}

// addString adds a property unless its value is nil.
func addString(w *packet.PropertyWriter, name string, value []byte) {
	if value != nil {
		w.AddNamed(name, jms.Value{Type: jms.String, Content: value})
	}
}

// replyToPrefixes are how the JMS client marks each type of destination in JMSReplyTo.
var replyToPrefixes = [...]string{
	message.DestinationQueue: "queue://", message.DestinationTopic: "topic://",
	message.DestinationTemporaryQueue: "temp-queue://", message.DestinationTemporaryTopic: "temp-topic://",
}

func (m *machine) appendReplyTo(dst []byte, stored *message.Message, name []byte) []byte {
	address, err := session.ReplyTo(stored, name)
	if err != nil {
		return append(dst, name...) // It is no address of this broker, and stays as its sender wrote it.
	}
	if short, isShared := sharedTemporaryName(address); isShared {
		m.temporaryKinds.put(short, address.Kind)
	}
	return append(append(dst, replyToPrefixes[session.JMSType(address)]...), coreName(address)...)
}

const messageIDPrefix = "ID:"

// uuidGroups are the sizes, in bytes, of the parts that a UUID's text joins with hyphens.
var uuidGroups = [...]int{4, 2, 2, 2, 6}

// appendMessageID appends the JMSMessageID that a client makes of a UUID.
func appendMessageID(dst, uuid []byte) []byte {
	dst = append(dst, messageIDPrefix...)
	for _, size := range uuidGroups {
		dst, uuid = append(hex.AppendEncode(dst, uuid[:size]), '-'), uuid[size:]
	}
	return dst[:len(dst)-1]
}

// messageIDBytes is the length of what appendMessageID appends.
const messageIDBytes = len(messageIDPrefix) + 2*packet.UUIDBytes + len(uuidGroups) - 1

// parseUUID undoes appendMessageID. It reports false for any id that would not read back the same.
func parseUUID(uuid *[packet.UUIDBytes]byte, id []byte) bool {
	if len(id) != messageIDBytes {
		return false
	}
	text, rest := id[len(messageIDPrefix)-1:], uuid[:]
	for _, size := range uuidGroups {
		if _, err := hex.Decode(rest, text[1:1+2*size]); err != nil {
			return false
		}
		text, rest = text[1+2*size:], rest[size:]
	}
	var spelled [messageIDBytes]byte
	return *uuid == timeBased(*uuid) && bytes.Equal(id, appendMessageID(spelled[:0], uuid[:]))
}

// timeBased marks a UUID as one of version 1, as the client does with any that it reads.
func timeBased(uuid [packet.UUIDBytes]byte) [packet.UUIDBytes]byte {
	uuid[6], uuid[8] = uuid[6]&0x0f|0x10, uuid[8]&0x3f|0x80
	return uuid
}
