//go:build interop

package operate

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/wagglemq/waggle/internal/testkit"
	"github.com/wagglemq/waggle/interop/broker"
)

// clusterSize is how many nodes the console is tested on.
const clusterSize = 3

const (
	user     = "operator"
	password = "night shift"
	users    = "users: [{name: " + user + ", password: " + password + ", roles: [admin]}]\n"
	patience = time.Minute
)

// nodes are the brokers of one cluster, or one broker alone.
type nodes []*broker.Broker

// at wraps around, so that a test can spread its clients over any number of nodes.
func (n nodes) at(i int) *broker.Broker { return n[i%len(n)] }

func startNodes(t *testing.T, size int, config string, env ...string) (started nodes) {
	flags := [][]string{{"--node", "node-1"}}
	if size > 1 {
		flags = broker.ClusterArgs(t, "node-", size)
	}
	for _, args := range flags {
		started = append(started, broker.Launch(t, broker.Options{Config: users + config, Args: args, Env: env}))
	}
	for _, node := range started {
		node.WaitServing()
	}
	return started
}

var eventually = testkit.Poller(patience, 50*time.Millisecond)

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// request returns status 0 and the error if there is no answer.
func request(t *testing.T, method, url, body string) (status int, answer string) {
	t.Helper()
	r, err := http.NewRequestWithContext(patiently(t), method, url, strings.NewReader(body))
	testkit.OK(t, err)
	r.SetBasicAuth(user, password)
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	testkit.OK(t, err)
	return response.StatusCode, string(content)
}

func call(t *testing.T, node *broker.Broker, method, path, body string) string {
	t.Helper()
	status, answer := request(t, method, "http://"+node.HTTP+path, body)
	if status/100 != 2 {
		t.Fatalf("%s %s: status %d: %s", method, path, status, answer)
	}
	return answer
}

func waitForDepth(t *testing.T, node *broker.Broker, queue string, depth int) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s holds %d", queue, depth), func() bool {
		var state struct{ Depth int }
		status, answer := request(t, "GET", "http://"+node.HTTP+"/api/v1/queues/"+queue, "")
		return status == http.StatusOK && json.Unmarshal([]byte(answer), &state) == nil && state.Depth == depth
	})
}

// client is an AMQP connection that ends with its test.
type client struct {
	t       *testing.T
	session *amqp.Session
}

func connect(t *testing.T, node *broker.Broker, id string) client {
	t.Helper()
	conn, err := amqp.Dial(patiently(t), "amqp://"+node.Addr, &amqp.ConnOptions{ContainerID: id, SASLType: amqp.SASLTypePlain(user, password)})
	testkit.OK(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	session, err := conn.NewSession(patiently(t), nil)
	testkit.OK(t, err)
	return client{t, session}
}

func text(body string, properties map[string]any) *amqp.Message {
	return &amqp.Message{Header: &amqp.MessageHeader{Durable: true, Priority: 4}, ApplicationProperties: properties, Value: body}
}

func (c client) sender(address string) *amqp.Sender {
	c.t.Helper()
	sender, err := c.session.NewSender(patiently(c.t), address, nil)
	testkit.OK(c.t, err)
	return sender
}

func (c client) send(address string, messages ...*amqp.Message) {
	c.t.Helper()
	sender := c.sender(address)
	for _, m := range messages {
		testkit.OK(c.t, sender.Send(patiently(c.t), m, nil))
	}
}

func (c client) receiver(address string, credit int32, filters ...amqp.LinkFilter) *amqp.Receiver {
	c.t.Helper()
	receiver, err := c.session.NewReceiver(patiently(c.t), address, &amqp.ReceiverOptions{Credit: credit, Filters: filters})
	testkit.OK(c.t, err)
	return receiver
}

// settle takes count messages, settles each in the same way, and detaches.
func (c client) settle(address string, count int, how func(context.Context, *amqp.Receiver, *amqp.Message) error) {
	c.t.Helper()
	ctx := patiently(c.t)
	receiver := c.receiver(address, -1)
	for range count {
		testkit.OK(c.t, receiver.IssueCredit(1))
		m, err := receiver.Receive(ctx, nil)
		testkit.OK(c.t, err)
		testkit.OK(c.t, how(ctx, receiver, m))
	}
	testkit.OK(c.t, receiver.Close(ctx))
}

func accept(ctx context.Context, r *amqp.Receiver, m *amqp.Message) error {
	return r.AcceptMessage(ctx, m)
}

func reject(ctx context.Context, r *amqp.Receiver, m *amqp.Message) error {
	return r.RejectMessage(ctx, m, &amqp.Error{Condition: amqp.ErrCondInvalidField, Description: "no such account"})
}

func fail(ctx context.Context, r *amqp.Receiver, m *amqp.Message) error {
	return r.ModifyMessage(ctx, m, &amqp.ModifyMessageOptions{DeliveryFailed: true})
}
