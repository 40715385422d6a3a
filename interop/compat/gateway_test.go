//go:build interop

package compat

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/wagglemq/waggle/interop/broker"
	"github.com/wagglemq/waggle/interop/peers"
)

// The page and the script reach Artemis's AMQP acceptor only through the example's bridges.
func TestGatewayExample(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	artemis, err := peers.StartArtemis(ctx, peers.ArtemisOptions{})
	check(err)
	defer artemis.Stop()
	b := broker.Start(t, broker.Options{Config: strings.NewReplacer("127.0.0.1:61613", "127.0.0.1:0", "127.0.0.1:5672", artemis.AMQP).
		Replace(readFile(t, root+"/examples/gateway/waggle.yaml"))})
	for list := []byte{}; strings.Count(string(list), "running") < 2; time.Sleep(50 * time.Millisecond) {
		list, err = exec.CommandContext(ctx, broker.Binary(t), "bridge", "list", "--url", b.HTTP).Output()
		check(err)
	}
	conn, err := amqp.Dial(ctx, "amqp://"+artemis.AMQP, nil)
	check(err)
	defer conn.Close()
	session, err := conn.NewSession(ctx, nil)
	check(err)
	receiver, err := session.NewReceiver(ctx, "chat", &amqp.ReceiverOptions{SourceCapabilities: []string{"topic"}})
	check(err)

	const line = "honey from the browser"
	_, err = chromium.perform(request{
		Op: "example", URL: pages.URL + "/examples/browser/?broker=" + url.QueryEscape("ws://"+b.Addr),
		Parameters: map[string]string{"line": line}, TimeoutMillis: patience.Milliseconds(),
	})
	check(err)
	got, err := receiver.Receive(ctx, nil)
	check(err)
	if got.Value != line {
		t.Errorf("Artemis's client got %+v", got)
	}

	script, err := net.Dial("tcp", b.Addr)
	check(err)
	defer script.Close()
	check(script.SetDeadline(time.Now().Add(time.Minute)))
	fmt.Fprint(script, "CONNECT\naccept-version:1.2\nhost:x\n\n\x00SUBSCRIBE\nid:1\ndestination:/topic/chat\nreceipt:1\n\n\x00")
	frames := bufio.NewReader(script)
	expect := func(want string) {
		t.Helper()
		if frame, err := frames.ReadString(0); err != nil || !strings.Contains(frame, want) {
			t.Fatalf("the script got %q (%v), want %q", frame, err, want)
		}
	}
	expect("CONNECTED")
	expect("RECEIPT")
	sender, err := session.NewSender(ctx, "chat", &amqp.SenderOptions{TargetCapabilities: []string{"topic"}})
	check(err)
	check(sender.Send(ctx, &amqp.Message{Value: "honey from Artemis"}, nil))
	expect("honey from Artemis")
}
