//go:build interop

package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/wagglemq/waggle/admin/api"
	"github.com/wagglemq/waggle/internal/testkit"
	"github.com/wagglemq/waggle/interop/broker"
)

const patience = 2 * time.Minute

var eventually = testkit.Poller(patience, 3*time.Millisecond)

func command(t *testing.T, b *broker.Broker, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), broker.Binary(t), args...)
	cmd.Env = append(broker.CleanEnv(), "WAGGLE_URL=http://"+b.HTTP)
	return cmd
}

// run returns what a waggle command prints, and fails the test unless that has all the given texts.
func run(t *testing.T, b *broker.Broker, line string, wanted ...string) string {
	t.Helper()
	output, err := command(t, b, strings.Fields(line)...).CombinedOutput()
	if err != nil {
		t.Fatalf("waggle %s: %v\n%s", line, err, output)
	}
	for _, want := range wanted {
		if !strings.Contains(string(output), want) {
			t.Fatalf("waggle %s: no %q in:\n%s", line, want, output)
		}
	}
	return string(output)
}

func fetch(t *testing.T, b *broker.Broker, path string) []byte {
	t.Helper()
	response, err := http.Get("http://" + b.HTTP + path)
	testkit.OK(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testkit.OK(t, err)
	return body
}

func depth(t *testing.T, b *broker.Broker, queue string) int {
	var state struct{ Depth int }
	testkit.OK(t, json.Unmarshal(fetch(t, b, "/api/v1/queues/"+queue), &state))
	return state.Depth
}

func awaitBridge(t *testing.T, b *broker.Broker, name string, holds func(api.Bridge) bool) (state api.Bridge) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("%+v", state)
		}
	}()
	eventually(t, "the bridge "+name, func() bool {
		state = api.Bridge{}
		testkit.OK(t, json.Unmarshal(fetch(t, b, "/api/v1/bridges/"+name), &state))
		return holds(state)
	})
	return state
}

func running(b api.Bridge) bool { return b.State == api.BridgeRunning }

// endpoint is a broker as a plain AMQP client sees it.
type endpoint struct {
	url string
	// prefix comes before a queue's name.
	prefix string
}

func at(address string) endpoint { return endpoint{url: "amqp://" + address} }

func (e endpoint) open(t *testing.T, address string) (session *amqp.Session, name string, kind []string, done func()) {
	t.Helper()
	conn, err := amqp.Dial(t.Context(), e.url, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	testkit.OK(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	session, err = conn.NewSession(t.Context(), nil)
	testkit.OK(t, err)
	done = func() {
		testkit.OK(t, session.Close(t.Context()))
		_ = conn.Close()
	}
	if topic, ok := strings.CutPrefix(address, "/topic/"); ok {
		return session, topic, []string{"topic"}, done
	}
	return session, e.prefix + address, []string{"queue"}, done
}

func numbered(first, count int) (messages []*amqp.Message) {
	for n := first; n < first+count; n++ {
		messages = append(messages, &amqp.Message{
			Header:                &amqp.MessageHeader{Durable: true, Priority: 4},
			Properties:            &amqp.MessageProperties{MessageID: "ID:" + strconv.Itoa(n)},
			ApplicationProperties: map[string]any{"n": int32(n)},
			Value:                 strconv.Itoa(n),
		})
	}
	return messages
}

func (e endpoint) send(t *testing.T, address string, messages ...*amqp.Message) {
	t.Helper()
	session, name, kind, done := e.open(t, address)
	defer done()
	sender, err := session.NewSender(t.Context(), name, &amqp.SenderOptions{TargetCapabilities: kind})
	testkit.OK(t, err)
	var receipts []amqp.SendReceipt
	for _, m := range messages {
		receipt, err := sender.SendWithReceipt(t.Context(), m, nil)
		testkit.OK(t, err)
		receipts = append(receipts, receipt)
	}
	for _, receipt := range receipts {
		state, err := receipt.Wait(t.Context())
		if _, accepted := state.(*amqp.StateAccepted); !accepted {
			t.Fatalf("a send to %s ended with %+v, %v", address, state, err)
		}
	}
}

// consumer returns a function that takes the next message.
func (e endpoint) consumer(t *testing.T, address string) (next func() *amqp.Message, done func()) {
	t.Helper()
	session, name, kind, done := e.open(t, address)
	receiver, err := session.NewReceiver(t.Context(), name, &amqp.ReceiverOptions{Credit: 500, SourceCapabilities: kind})
	testkit.OK(t, err)
	return func() *amqp.Message {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		m, err := receiver.Receive(ctx, nil)
		if err != nil {
			t.Fatalf("receiving from %s: %v", address, err)
		}
		testkit.OK(t, receiver.AcceptMessage(ctx, m))
		return m
	}, done
}

func text(m *amqp.Message) string {
	if m.Value == nil {
		return string(m.GetData())
	}
	return fmt.Sprint(m.Value)
}

func (e endpoint) expect(t *testing.T, address string, want ...int) {
	t.Helper()
	next, done := e.consumer(t, address)
	defer done()
	expect(t, next, want...)
}

func expect(t *testing.T, next func() *amqp.Message, want ...int) {
	t.Helper()
	for _, n := range want {
		if got := text(next()); got != strconv.Itoa(n) {
			t.Fatalf("got the message %s, want %d", got, n)
		}
	}
}
