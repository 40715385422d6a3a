package telemetry

import (
	"context"
	"net"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/message"
)

// tracer makes three spans of a message's way through the broker, each the
// child of the one before: send, deliver and the settlement.
type tracer struct {
	spans trace.Tracer
	next  engine.Hooks
	held  heldSpans
}

func traceHooks(spans trace.Tracer, next engine.Hooks) engine.Hooks {
	t := &tracer{spans: spans, next: next}
	hooks := next
	hooks.Send, hooks.Deliver, hooks.Settle = t.send, t.deliver, t.settle
	return hooks
}

func (t *tracer) send(c *engine.ConnInfo, to engine.Address, m *message.Message) error {
	parent := producerContext(m)
	if !parent.IsValid() {
		parent = latestContext(m) // another broker's, after a bridge
	}
	span := t.start(parent, "send", trace.SpanKindProducer)
	var err error
	if t.next.Send != nil {
		err = t.next.Send(c, to, m)
	}
	if !span.IsRecording() {
		return err
	}
	describe(span, "send", "send", c, to)
	describeMessage(span, m)
	if err == nil && span.SpanContext().IsSampled() {
		m.Locate(m.AppendEdited(nil, message.Edit{
			SetAnnotations: contextPairs(span.SpanContext(), annotationParent, annotationState),
		}), m.Tail)
	}
	return end(span, err)
}

func (t *tracer) deliver(c *engine.ConnInfo, queue string, d *engine.Delivery) error {
	var m message.Message
	m.Locate(d.Data, d.Tail)
	parent := latestContext(&m)
	span := trace.SpanFromContext(context.Background())
	// The sampler has had its say at the send, so a delivery starts no trace.
	if parent.IsValid() {
		span = t.start(parent, "deliver", trace.SpanKindConsumer)
	}
	var err error
	if t.next.Deliver != nil {
		err = t.next.Deliver(c, queue, d)
		m.Locate(d.Data, d.Tail)
	}
	if err == nil && parent.IsValid() && strings.HasPrefix(c.Protocol, "stomp") && m.Property(traceParent).IsNull() {
		// STOMP shows no annotations, and has no bare message to keep.
		d.Data = m.AppendEdited(nil, message.Edit{SetProperties: contextPairs(span.SpanContext(), traceParent, traceState)})
	}
	if !span.IsRecording() {
		return err
	}
	describe(span, "deliver", "receive", c, d.Address)
	describeMessage(span, &m)
	span.SetAttributes(attribute.String("messaging.waggle.message.id", d.ID.String()),
		attribute.Int64("messaging.waggle.delivery.count", int64(d.Count)))
	if d.Address.Kind == engine.Topic {
		span.SetAttributes(attribute.String("messaging.destination.subscription.name", queue))
	}
	if err == nil {
		t.held.put(delivery{c.ID, queue, d.ID}, heldSpan{span.SpanContext(), d.Address})
	}
	return end(span, err)
}

func (t *tracer) settle(c *engine.ConnInfo, queue string, id engine.MessageID, outcome engine.Outcome) error {
	var err error
	if t.next.Settle != nil {
		err = t.next.Settle(c, queue, id, outcome)
	}
	delivered, traced := t.held.take(delivery{c.ID, queue, id})
	if !traced {
		return err
	}
	operation := "nack"
	switch outcome {
	case engine.Accept:
		operation = "ack"
	case engine.Release:
		operation = "release"
	case engine.Reject:
		operation = "reject"
	}
	span := t.start(delivered.span, operation, trace.SpanKindClient)
	describe(span, operation, "settle", c, delivered.address)
	span.SetAttributes(attribute.String("messaging.waggle.message.id", id.String()))
	return end(span, err)
}

// start names the span by its operation alone: most are not sampled, and [describe] completes the others.
func (t *tracer) start(parent trace.SpanContext, operation string, kind trace.SpanKind) trace.Span {
	_, span := t.spans.Start(trace.ContextWithSpanContext(context.Background(), parent), operation, trace.WithSpanKind(kind))
	return span
}

func describe(span trace.Span, operation, operationType string, c *engine.ConnInfo, to engine.Address) {
	protocol, _, _ := strings.Cut(c.Protocol, "+")
	attributes := []attribute.KeyValue{
		attribute.String("messaging.system", "waggle"),
		attribute.String("messaging.operation.name", operation),
		attribute.String("messaging.operation.type", operationType),
		attribute.String("messaging.destination.name", to.Name),
		attribute.String("network.protocol.name", protocol),
	}
	if to.Temporary() { // its name would make every span's name unique
		attributes = append(attributes, attribute.Bool("messaging.destination.temporary", true))
	} else {
		span.SetName(operation + " " + to.Name)
	}
	if c.ClientID != "" {
		attributes = append(attributes, attribute.String("messaging.client.id", c.ClientID))
	}
	if host, portText, err := net.SplitHostPort(c.Remote); err == nil {
		port, _ := strconv.Atoi(portText)
		attributes = append(attributes, attribute.String("network.peer.address", host), attribute.Int("network.peer.port", port))
	}
	span.SetAttributes(attributes...)
}

// maxIDBytes cuts ids, which clients choose, so that queued spans stay small.
const maxIDBytes = 256

func describeMessage(span trace.Span, m *message.Message) {
	setID := func(key string, id []byte) {
		if len(id) > 0 {
			span.SetAttributes(attribute.String(key, strings.ToValidUTF8(string(id[:min(len(id), maxIDBytes)]), "")))
		}
	}
	setID("messaging.message.id", message.AppendMessageID(nil, m.Field(message.FieldMessageID)))
	setID("messaging.message.conversation_id", message.AppendCorrelationID(nil, m.Field(message.FieldCorrelationID)))
	span.SetAttributes(attribute.Int64("messaging.message.envelope.size", m.Size()))
}

// end ends the span and returns err, which only an interceptor can have caused.
func end(span trace.Span, err error) error {
	if err != nil {
		span.SetAttributes(attribute.String("error.type", "refused"))
		span.SetStatus(codes.Error, strings.ToValidUTF8(err.Error(), ""))
	}
	span.End()
	return err
}

type delivery struct {
	connection, queue string
	id                engine.MessageID
}

type heldSpan struct {
	span    trace.SpanContext
	address engine.Address
}

const heldGeneration = 16 << 10

// heldSpans remembers sampled deliveries until they are settled. Some never
// are, as when their consumer closes, so it keeps two generations and forgets the older.
type heldSpans struct {
	mu           sync.Mutex
	newer, older map[delivery]heldSpan
}

func (h *heldSpans) put(d delivery, span heldSpan) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.newer == nil || len(h.newer) >= heldGeneration {
		h.older, h.newer = h.newer, map[delivery]heldSpan{}
	}
	delete(h.older, d)
	h.newer[d] = span
}

func (h *heldSpans) take(d delivery) (heldSpan, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, generation := range [...]map[delivery]heldSpan{h.newer, h.older} {
		if span, ok := generation[d]; ok {
			delete(generation, d)
			return span, true
		}
	}
	return heldSpan{}, false
}
