package telemetry

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/wagglemq/waggle/protocol/codec"
	"github.com/wagglemq/waggle/protocol/message"
)

// W3C trace context is a pair of application properties, which JMS shows as
// properties and STOMP as headers. Those belong to the bare message, which no
// broker may change, so the broker's own context travels in annotations.
const (
	traceParent = "traceparent"
	traceState  = "tracestate"

	annotationParent = "x-opt-traceparent"
	annotationState  = "x-opt-tracestate"
	// annotationQpid is the map in which Qpid's clients keep their tracer's headers.
	annotationQpid = "x-opt-qpid-tracestate"
)

func parseContext(parent, state codec.Value) trace.SpanContext {
	if parent.IsNull() {
		return trace.SpanContext{}
	}
	carrier := propagation.MapCarrier{traceParent: string(parent.Bytes()), traceState: string(state.Bytes())}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), carrier))
}

func lookupContext(pairs codec.Value) trace.SpanContext {
	parent := pairs.Lookup(traceParent)
	if parent.IsNull() {
		return trace.SpanContext{}
	}
	return parseContext(parent, pairs.Lookup(traceState))
}

// producerContext returns the context that the sender gave the message, if any.
func producerContext(m *message.Message) trace.SpanContext {
	for _, pairs := range [...]codec.Value{m.ApplicationProperties(), m.Annotations(), m.Annotation(annotationQpid)} {
		if found := lookupContext(pairs); found.IsValid() {
			return found
		}
	}
	return trace.SpanContext{}
}

// latestContext returns the last span that the message went through: a
// broker's, or else its producer's. A consumer that sends a message on under
// a new trace leaves the old annotation in it, which must not count.
func latestContext(m *message.Message) trace.SpanContext {
	producer := producerContext(m)
	broker := parseContext(m.Annotation(annotationParent), m.Annotation(annotationState))
	if broker.IsValid() && (!producer.IsValid() || producer.TraceID() == broker.TraceID()) {
		return broker
	}
	return producer
}

// contextPairs spells a context under the given keys.
func contextPairs(span trace.SpanContext, parentKey, stateKey string) []message.Pair {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpanContext(context.Background(), span), carrier)
	pairs := []message.Pair{{Key: parentKey, Value: carrier[traceParent]}}
	if state := carrier[traceState]; state != "" {
		pairs = append(pairs, message.Pair{Key: stateKey, Value: state})
	}
	return pairs
}
