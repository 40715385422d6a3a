package waggle_test

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/gorilla/websocket"

	"github.com/wagglemq/waggle"
	"github.com/wagglemq/waggle/admin/api"
	"github.com/wagglemq/waggle/admin/client"
	"github.com/wagglemq/waggle/internal/cli/global"
	"github.com/wagglemq/waggle/internal/testkit"
)

const patience = 30 * time.Second

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

var eventually = testkit.Poller(patience, 2*time.Millisecond)

// testBroker has one acceptor and HTTP. In its files every password is "secret".
type testBroker struct {
	*waggle.Broker
	t                *testing.T
	ctx              context.Context
	file, addr, http string
}

func start(t *testing.T, config string, o waggle.Options) *testBroker {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	b := &testBroker{t: t, ctx: ctx, file: filepath.Join(t.TempDir(), "waggle.yaml")}
	b.write(config)
	o.ConfigFile, o.InMemory, o.Log = b.file, len(o.Flags) == 0, slog.New(slog.DiscardHandler)
	o.Flags = append(o.Flags, "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--memory-limit=64MiB")
	var err error
	b.Broker, err = waggle.Start(o)
	testkit.OK(t, err)
	t.Cleanup(func() { testkit.OK(t, b.Close()) })
	b.addr, b.http = b.Listeners()[0].Address, b.Listeners()[1].Address
	return b
}

func (b *testBroker) write(config string) {
	testkit.OK(b.t, os.WriteFile(b.file, []byte(config), 0o600))
}

func (b *testBroker) reload(config string) error {
	b.write(config)
	_, err := b.Reload()
	return err
}

// messenger is what every protocol can do. Each call waits for the broker's answer.
type messenger interface {
	send(address, text string) error
	receive(address string) (string, error)
	browse(queue string) (string, error)
	// unsubscribe deletes the shared durable subscription "s-" + topic.
	unsubscribe(topic string) error
}

func (b *testBroker) transports() map[string]func(user string) messenger {
	return map[string]func(string) messenger{
		"AMQP":  func(user string) messenger { return b.amqp(user) },
		"STOMP": func(user string) messenger { return b.stomp(user) },
		"HTTP":  func(user string) messenger { return b.api(user) },
		"AMQP over WebSocket": func(user string) messenger {
			return testkit.Must(b.amqpOn(testkit.Must(b.remote(user).DialWebSocket(b.ctx)), user, "secret"))
		},
		"STOMP over WebSocket": func(user string) messenger {
			return testkit.Must(b.stompOverWebSocket("", nil, "login:"+user, "passcode:secret"))
		},
	}
}

func (b *testBroker) remote(user string) *global.Remote {
	return &global.Remote{URL: &url.URL{Scheme: "http", Host: b.http}, User: user, Password: "secret"}
}

type amqpClient struct {
	*amqp.Session
	ctx context.Context
}

func (b *testBroker) amqp(user string) *amqpClient {
	return testkit.Must(b.amqpOn(testkit.Must(net.Dial("tcp", b.addr)), user, "secret"))
}

func (b *testBroker) amqpOverTLS(config *tls.Config, user string) (*amqpClient, error) {
	conn, err := tls.Dial("tcp", b.addr, config)
	if err != nil {
		return nil, err
	}
	return b.amqpOn(conn, user, "secret")
}

func (b *testBroker) amqpOn(stream net.Conn, user, password string) (*amqpClient, error) {
	options := &amqp.ConnOptions{}
	if user != "" {
		options.SASLType = amqp.SASLTypePlain(user, password)
	}
	conn, err := amqp.NewConn(b.ctx, stream, options)
	if err != nil {
		return nil, err
	}
	b.t.Cleanup(func() { _ = conn.Close() })
	session, err := conn.NewSession(b.ctx, nil)
	return &amqpClient{session, b.ctx}, err
}

func (c *amqpClient) send(address, text string) error {
	sender, err := c.NewSender(c.ctx, address, nil)
	if err != nil {
		return err
	}
	defer sender.Close(c.ctx)
	return sender.Send(c.ctx, &amqp.Message{Value: text}, nil)
}

func (c *amqpClient) take(address string, options *amqp.ReceiverOptions) (*amqp.Message, error) {
	options = cmp.Or(options, &amqp.ReceiverOptions{})
	options.Credit = -1
	receiver, err := c.NewReceiver(c.ctx, address, options)
	if err != nil {
		return nil, err
	}
	defer receiver.Close(c.ctx)
	_ = receiver.IssueCredit(1)
	m, err := receiver.Receive(c.ctx, nil)
	if err != nil {
		return nil, err
	}
	return m, receiver.AcceptMessage(c.ctx, m)
}

func textOf(m *amqp.Message, err error) (string, error) {
	if err != nil {
		return "", err
	}
	if text, isText := m.Value.(string); isText {
		return text, nil
	}
	return string(m.GetData()), nil
}

func (c *amqpClient) receive(address string) (string, error) { return textOf(c.take(address, nil)) }

func (c *amqpClient) browse(queue string) (string, error) {
	return textOf(c.take(queue, &amqp.ReceiverOptions{SourceDistributionMode: amqp.SourceDistributionModeCopy}))
}

func (c *amqpClient) unsubscribe(topic string) error {
	receiver, err := c.NewReceiver(c.ctx, topic, &amqp.ReceiverOptions{
		Name: "s-" + topic + "|global", SourceCapabilities: []string{"topic", "shared", "global"},
		SourceDurability: amqp.DurabilityUnsettledState, SourceExpiryPolicy: amqp.ExpiryPolicyNever,
	})
	if err != nil {
		return err
	}
	return receiver.Close(c.ctx)
}

type stompClient struct {
	in       *bufio.Reader
	write    func([]byte) error
	messages []stompFrame
}

type stompFrame struct {
	command, body string
	headers       map[string]string
}

func (b *testBroker) stomp(user string) *stompClient {
	return testkit.Must(b.stompOn(testkit.Must(net.Dial("tcp", b.addr)), "login:"+user, "passcode:secret"))
}

func (b *testBroker) stompOn(conn net.Conn, headers ...string) (*stompClient, error) {
	return b.connectSTOMP(conn, conn, func(data []byte) error { _, err := conn.Write(data); return err }, headers)
}

func (b *testBroker) stompOverWebSocket(query string, header http.Header, headers ...string) (*stompClient, error) {
	socket, _, err := (&websocket.Dialer{Subprotocols: []string{"v12.stomp"}}).Dial("ws://"+b.addr+"/"+query, header)
	if err != nil {
		return nil, err
	}
	write := func(data []byte) error { return socket.WriteMessage(websocket.TextMessage, data) }
	return b.connectSTOMP(socket.NetConn(), websocket.JoinMessages(socket, ""), write, headers)
}

func (b *testBroker) connectSTOMP(conn net.Conn, in io.Reader, write func([]byte) error, headers []string) (*stompClient, error) {
	b.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(2 * patience))
	c := &stompClient{in: bufio.NewReader(in), write: write}
	return c, c.ask("CONNECT", "", append(headers, "accept-version:1.2")...)
}

// ask sends a frame and waits for its receipt, keeping the messages that come first.
func (c *stompClient) ask(command, body string, headers ...string) error {
	if command != "CONNECT" {
		headers = append(headers, "receipt:r")
	}
	if err := c.write(fmt.Appendf(nil, "%s\n%s\n\n%s\x00", command, strings.Join(headers, "\n"), body)); err != nil {
		return err
	}
	for {
		f, err := c.read()
		if err != nil || f.command != "MESSAGE" {
			return err
		}
		c.messages = append(c.messages, f)
	}
}

func (c *stompClient) read() (stompFrame, error) {
	text, err := c.in.ReadString(0)
	head, body, _ := strings.Cut(strings.Trim(text, "\n\x00"), "\n\n")
	lines := strings.Split(head, "\n")
	f := stompFrame{lines[0], body, map[string]string{}}
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ":")
		f.headers[name] = value
	}
	if f.command == "ERROR" {
		return f, errors.New(f.headers["message"] + " " + body)
	}
	return f, err
}

func (c *stompClient) next() (f stompFrame, err error) {
	if len(c.messages) == 0 {
		return c.read()
	}
	f, c.messages = c.messages[0], c.messages[1:]
	return f, nil
}

func (c *stompClient) send(address, text string) error {
	return c.ask("SEND", text, "destination:"+address)
}

func (c *stompClient) take(address string, headers ...string) (string, error) {
	if err := c.ask("SUBSCRIBE", "", append(headers, "id:"+address, "destination:"+address)...); err != nil {
		return "", err
	}
	f, err := c.next()
	return f.body, err
}

func (c *stompClient) receive(address string) (string, error) { return c.take(address) }
func (c *stompClient) browse(queue string) (string, error)    { return c.take(queue, "browser:true") }

func (c *stompClient) unsubscribe(topic string) error {
	headers := []string{"id:1", "destination:/topic/" + topic, "durable:true", "x-queue-name:s-" + topic}
	if err := c.ask("SUBSCRIBE", "", headers...); err != nil {
		return err
	}
	return c.ask("UNSUBSCRIBE", "", headers...)
}

type apiClient struct {
	*client.Client
	ctx context.Context
}

func (b *testBroker) api(user string) apiClient {
	remote := b.remote(user)
	transport := remote.HTTPClient()
	b.t.Cleanup(transport.CloseIdleConnections)
	return apiClient{client.New(remote.URL, transport, remote.Header()), b.ctx}
}

func (c apiClient) do(method string, in any, path ...string) error {
	return c.Do(c.ctx, method, client.Path(path...), in, nil)
}

func (c apiClient) queue(name string) (api.Queue, error) {
	return client.Get[api.Queue](c.ctx, c.Client, client.Path("queues", name))
}

func (c apiClient) depth(name string) int64 { return testkit.Must(c.queue(name)).Depth }

// subscription returns the name of the queue of the subscription "s-" + topic, or "".
func (c apiClient) subscription(topic string) string {
	t, _ := client.Get[api.Topic](c.ctx, c.Client, client.Path("topics", topic))
	return strings.Join(t.Subscriptions, ",")
}

func (c apiClient) send(address, text string) error {
	kind := "queues"
	if strings.HasPrefix(address, "/topic/") {
		kind = "topics"
	}
	return c.Upload(c.ctx, http.MethodPost, client.Path(kind, address, "messages"), "text/plain", strings.NewReader(text), nil)
}

func (c apiClient) receive(address string) (string, error) {
	var got api.Received
	if err := c.Do(c.ctx, http.MethodPost, client.Path("queues", address, "receive")+"?wait="+strconv.Itoa(int(patience.Seconds()))+"s", nil, &got); err != nil {
		return "", err
	}
	return got.Leases[0].Message.Body.Text, c.do(http.MethodPost, nil, "leases", got.Leases[0].Lease, "ack")
}

func (c apiClient) browse(queue string) (string, error) {
	page, err := client.Get[api.MessagePage](c.ctx, c.Client, client.Path("queues", queue, "messages"))
	if err != nil {
		return "", err
	}
	return page.Messages[0].Body.Text, nil
}

func (c apiClient) unsubscribe(topic string) error {
	return c.do(http.MethodDelete, nil, "queues", c.subscription(topic))
}
