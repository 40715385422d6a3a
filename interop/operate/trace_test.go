//go:build interop

package operate

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/wagglemq/waggle/internal/testkit"
	"github.com/wagglemq/waggle/interop/broker"
)

// The applications' spans are made here, and their context travels as
// OpenTelemetry's instrumentation passes it: a JMS property in, a STOMP header out.
func TestATraceRunsFromJMSToSTOMP(t *testing.T) {
	t.Parallel()
	var spans sync.Map // by name
	receiver := httptest.NewServer(receiveSpans(t, &spans))
	t.Cleanup(receiver.Close)
	cluster := startNodes(t, clusterSize, "", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="+receiver.URL+"/v1/traces", "OTEL_BSP_SCHEDULE_DELAY=100")

	exporter, err := otlptracehttp.New(t.Context(), otlptracehttp.WithEndpointURL(receiver.URL+"/v1/traces"))
	testkit.OK(t, err)
	application := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter)).Tracer("application")
	w3c := propagation.TraceContext{}

	ctx, checkout := application.Start(t.Context(), "checkout")
	sent := propagation.MapCarrier{"tracestate": "shop=7"}
	w3c.Inject(ctx, sent)
	sendWithJMS(t, cluster.at(0), "orders", sent)
	checkout.End()

	headers := consumeWithSTOMP(t, cluster.at(1), "/queue/orders")
	if headers["traceparent"] != sent["traceparent"] || headers["tracestate"] != sent["tracestate"] {
		t.Errorf("the consumer got the headers %v, want %v among them", headers, sent)
	}
	_, ship := application.Start(w3c.Extract(t.Context(), headers), "ship")
	ship.End()

	span := func(name string) *otlp.Span {
		eventually(t, "the receiver has the span "+name, func() bool { _, arrived := spans.Load(name); return arrived })
		arrived, _ := spans.Load(name)
		return arrived.(*otlp.Span)
	}
	for child, parent := range map[string]string{
		"send orders": "checkout", "deliver orders": "send orders", "ack orders": "deliver orders", "ship": "checkout",
	} {
		if c, p := span(child), span(parent); !bytes.Equal(c.TraceId, p.TraceId) || !bytes.Equal(c.ParentSpanId, p.SpanId) {
			t.Errorf("%q is not the child of %q:\n%v\n%v", child, parent, c, p)
		}
	}
}

func receiveSpans(t *testing.T, spans *sync.Map) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		var export otlp.TracesData // on the wire, the same as the collector's request
		body, _ := io.ReadAll(r.Body)
		if err := proto.Unmarshal(body, &export); err != nil {
			t.Errorf("the receiver cannot read an export: %v", err)
		}
		for _, resource := range export.ResourceSpans {
			for _, scope := range resource.ScopeSpans {
				for _, span := range scope.Spans {
					spans.Store(span.Name, span)
				}
			}
		}
	}
}

// sendWithJMS uses the Qpid JMS driver, which interop/compat/driver.go describes.
func sendWithJMS(t *testing.T, node *broker.Broker, queue string, properties map[string]string) {
	type object = map[string]any
	typed := object{}
	for name, value := range properties {
		typed[name] = object{"type": "string", "value": value}
	}
	var script bytes.Buffer
	for _, line := range []object{
		{"op": "open", "url": "amqp://" + node.Addr, "user": user, "password": password, "timeoutMillis": patience.Milliseconds()},
		{"op": "send", "address": object{"kind": "queue", "name": queue}, "message": object{"kind": "text", "body": "honey", "properties": typed}},
		{"op": "close"},
	} {
		line["conn"] = "producer"
		testkit.OK(t, json.NewEncoder(&script).Encode(line))
	}
	classes := clientCache + "/java/classes" + string(os.PathListSeparator) + clientCache + "/java/lib/*"
	// The driver bounds its own waits for the broker; this also covers a JVM's start on a busy machine.
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	defer cancel()
	driver := exec.CommandContext(ctx, "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classes, "waggle.driver.Driver")
	var log strings.Builder
	driver.Stdin, driver.Stderr = &script, &log
	if replies, err := driver.Output(); err != nil || bytes.Contains(replies, []byte(`"error"`)) {
		t.Fatalf("Qpid JMS: %v\n%s%s", err, replies, &log)
	}
}

// consumeWithSTOMP acknowledges one message and returns its headers.
func consumeWithSTOMP(t *testing.T, node *broker.Broker, destination string) propagation.MapCarrier {
	conn, err := net.Dial("tcp", node.Addr)
	testkit.OK(t, err)
	defer conn.Close()
	testkit.OK(t, conn.SetDeadline(time.Now().Add(patience)))
	frames := bufio.NewReader(conn)
	exchange := func(frame, answer string) propagation.MapCarrier {
		_, err := io.WriteString(conn, frame+"\n\n\x00")
		testkit.OK(t, err)
		got, err := frames.ReadString(0)
		head, _, _ := strings.Cut(strings.TrimLeft(got, "\n"), "\n\n")
		if err != nil || !strings.HasPrefix(head, answer+"\n") {
			t.Fatalf("got %q, %v; want %s", got, err, answer)
		}
		headers := propagation.MapCarrier{}
		for line := range strings.SplitSeq(head, "\n") {
			name, value, _ := strings.Cut(line, ":")
			headers[name] = value
		}
		return headers
	}
	exchange(fmt.Sprintf("CONNECT\naccept-version:1.2\nhost:waggle\nlogin:%s\npasscode:%s", user, password), "CONNECTED")
	headers := exchange("SUBSCRIBE\nid:1\nack:client-individual\ndestination:"+destination, "MESSAGE")
	exchange("ACK\nreceipt:1\nid:"+headers["ack"], "RECEIPT")
	return headers
}
