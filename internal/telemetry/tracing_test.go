package telemetry

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/codec"
	"github.com/wagglemq/waggle/protocol/message"
)

const (
	traceID       = "4bf92f3577b34da6a3ce929d0e0e4736"
	producerSpan  = "00f067aa0ba902b7"
	sampledParent = "00-" + traceID + "-" + producerSpan + "-01"
)

var (
	orders      = engine.Address{Kind: engine.Queue, Name: "orders"}
	amqpClient  = &engine.ConnInfo{ID: "1", Protocol: "amqp", Remote: "127.0.0.1:40000", ClientID: "shop"}
	stompClient = &engine.ConnInfo{ID: "2", Protocol: "stomp+ws"}
)

func recordSpans(root sdktrace.Sampler, next engine.Hooks) (engine.Hooks, *tracetest.SpanRecorder) {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder), sdktrace.WithSampler(sdktrace.ParentBased(root)))
	return traceHooks(provider.Tracer("test"), next), recorder
}

func withProperty(parent string) func(*message.Builder) {
	return func(b *message.Builder) { b.AddProperty(traceParent, parent) }
}

func build(t *testing.T, fill func(*message.Builder)) *message.Message {
	t.Helper()
	var b message.Builder
	b.SetMessageID([]byte("ID:order-7"))
	if fill != nil {
		fill(&b)
	}
	var m message.Message
	if err := m.Parse(b.AppendText(nil, []byte("body")), nil); err != nil {
		t.Fatal(err)
	}
	return &m
}

func send(t *testing.T, hooks engine.Hooks, to engine.Address, fill func(*message.Builder)) *message.Message {
	t.Helper()
	m := build(t, fill)
	if err := hooks.Send(amqpClient, to, m); err != nil {
		t.Fatal(err)
	}
	return m
}

// consume delivers and settles a message, and returns what the consumer saw.
func consume(t *testing.T, hooks engine.Hooks, c *engine.ConnInfo, m *message.Message, outcome engine.Outcome) *message.Message {
	t.Helper()
	d := engine.Delivery{Data: m.Data, ID: engine.MessageID{7}, Address: orders}
	var seen message.Message
	if err := errors.Join(hooks.Deliver(c, "orders", &d), hooks.Settle(c, "orders", d.ID, outcome), seen.Parse(d.Data, nil)); err != nil {
		t.Fatal(err)
	}
	return &seen
}

func TestSpansChainFromTheProducerToTheSettlement(t *testing.T) {
	for place, fill := range map[string]func(*message.Builder){
		"property":   withProperty(sampledParent),
		"annotation": func(b *message.Builder) { b.AddAnnotation(traceParent, sampledParent) },
		"Qpid's map": func(b *message.Builder) {
			b.AddAnnotation(annotationQpid, codec.Map{{Key: traceParent, Value: sampledParent}})
		},
		"forwarded from another trace": func(b *message.Builder) {
			b.AddAnnotation(annotationParent, "00-11111111111111111111111111111111-2222222222222222-01")
			b.AddProperty(traceParent, sampledParent)
		},
	} {
		t.Run(place, func(t *testing.T) {
			hooks, recorder := recordSpans(sdktrace.NeverSample(), engine.Hooks{})
			seen := consume(t, hooks, stompClient, send(t, hooks, orders, fill), engine.Accept)

			var names []string
			parent := producerSpan
			for _, span := range recorder.Ended() {
				names = append(names, span.Name())
				if span.SpanContext().TraceID().String() != traceID || span.Parent().SpanID().String() != parent {
					t.Errorf("%s is not the child of %s in the producer's trace", span.Name(), parent)
				}
				parent = span.SpanContext().SpanID().String()
			}
			if got := strings.Join(names, ", "); got != "send orders, deliver orders, ack orders" {
				t.Errorf("got the spans %s", got)
			}
			if header := seen.Property(traceParent).Bytes(); !bytes.Contains(header, []byte(traceID)) {
				t.Errorf("the STOMP consumer's traceparent is %q", header)
			}
		})
	}
}

func TestSpansFollowTheMessagingConventions(t *testing.T) {
	hooks, recorder := recordSpans(sdktrace.AlwaysSample(), engine.Hooks{})
	consume(t, hooks, stompClient, send(t, hooks, orders, nil), engine.Reject)
	send(t, hooks, engine.Address{Kind: engine.Queue, Name: "temp-queue:1"}, nil)

	want := [][]string{
		{"send orders producer", "messaging.system=waggle", "messaging.operation.type=send", "messaging.destination.name=orders",
			"messaging.message.id=ID:order-7", "messaging.client.id=shop", "network.peer.port=40000"},
		{"deliver orders consumer", "messaging.operation.type=receive", "network.protocol.name=stomp"},
		{"reject orders client", "messaging.operation.type=settle", "messaging.operation.name=reject"},
		{"send producer", "messaging.destination.temporary=true"},
	}
	if len(recorder.Ended()) != len(want) {
		t.Fatalf("got %d spans, want %d", len(recorder.Ended()), len(want))
	}
	for i, span := range recorder.Ended() {
		facts := map[string]bool{span.Name() + " " + span.SpanKind().String(): true}
		for _, a := range span.Attributes() {
			facts[string(a.Key)+"="+a.Value.String()] = true
		}
		for _, fact := range want[i] {
			if !facts[fact] {
				t.Errorf("span %d lacks %s: %v", i, fact, facts)
			}
		}
	}
}

// AMQP 1.0, 3.2: the bare message is immutable within the network.
func TestTheBareMessageIsUnchanged(t *testing.T) {
	for _, fill := range []func(*message.Builder){nil, withProperty(sampledParent)} {
		hooks, _ := recordSpans(sdktrace.AlwaysSample(), engine.Hooks{})
		original := build(t, fill).Data
		const propertiesSection = "\x00\x53\x73"
		bare := original[bytes.Index(original, []byte(propertiesSection)):]
		seen := consume(t, hooks, amqpClient, send(t, hooks, orders, fill), engine.Accept)
		if !bytes.HasSuffix(seen.Data, bare) || seen.Annotation(annotationParent).IsNull() {
			t.Errorf("got %x, want the broker's annotation and then %x", seen.Data, bare)
		}
	}
}

func TestAnUnsampledMessageIsLeftAlone(t *testing.T) {
	for _, fill := range []func(*message.Builder){nil, withProperty("00-" + traceID + "-" + producerSpan + "-00"), withProperty("nonsense")} {
		hooks, recorder := recordSpans(sdktrace.NeverSample(), engine.Hooks{})
		seen := consume(t, hooks, stompClient, send(t, hooks, orders, fill), engine.Accept)
		if !bytes.Equal(seen.Data, build(t, fill).Data) || len(recorder.Started()) > 0 {
			t.Errorf("got %d spans and the message %q", len(recorder.Started()), seen.Data)
		}
	}
}

func TestAnInterceptorsRefusalPassesAndMarksTheSpan(t *testing.T) {
	refusal := errors.New("not today")
	hooks, recorder := recordSpans(sdktrace.NeverSample(), engine.Hooks{
		Send:    func(*engine.ConnInfo, engine.Address, *message.Message) error { return refusal },
		Deliver: func(*engine.ConnInfo, string, *engine.Delivery) error { return refusal },
		Settle:  func(*engine.ConnInfo, string, engine.MessageID, engine.Outcome) error { return refusal },
	})
	for _, m := range []*message.Message{build(t, nil), build(t, withProperty(sampledParent))} {
		for i, err := range []error{
			hooks.Send(amqpClient, orders, m),
			hooks.Deliver(amqpClient, "orders", &engine.Delivery{Data: m.Data, Address: orders}),
			hooks.Settle(amqpClient, "orders", engine.MessageID{}, engine.Accept),
		} {
			if !errors.Is(err, refusal) {
				t.Errorf("hook %d returned %v", i, err)
			}
		}
	}
	if spans := recorder.Ended(); len(spans) != 2 || spans[0].Status().Code != codes.Error || spans[1].Status().Code != codes.Error {
		t.Errorf("got %d spans, want a failed send and a failed delivery", len(spans))
	}
}

func TestUnsettledDeliveriesAreForgotten(t *testing.T) {
	var held heldSpans
	key := func(i int) delivery { return delivery{id: engine.MessageID{byte(i), byte(i >> 8), byte(i >> 16)}} }
	for i := range 2*heldGeneration + 1 {
		held.put(key(i), heldSpan{})
	}
	if _, kept := held.take(key(0)); kept {
		t.Error("the oldest delivery is still held")
	}
	if _, kept := held.take(key(heldGeneration)); !kept {
		t.Error("a recent delivery was forgotten")
	}
}
