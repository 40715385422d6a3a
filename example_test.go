package waggle_test

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"

	"github.com/Azure/go-amqp"

	"github.com/wagglemq/waggle"
	"github.com/wagglemq/waggle/internal/testkit"
)

// Errors are left to must, which panics, to keep the examples short.

func Example() {
	broker := testkit.Must(waggle.Start(waggle.Options{InMemory: true}))
	defer broker.Close()

	ctx := context.Background()
	conn := testkit.Must(amqp.NewConn(ctx, testkit.Must(broker.Dial()), nil))
	defer conn.Close()
	session := testkit.Must(conn.NewSession(ctx, nil))

	sender := testkit.Must(session.NewSender(ctx, "orders", nil))
	fmt.Println(sender.Send(ctx, &amqp.Message{Value: "hello"}, nil))
	receiver := testkit.Must(session.NewReceiver(ctx, "orders", nil))
	fmt.Println(testkit.Must(receiver.Receive(ctx, nil)).Value)
	// Output:
	// <nil>
	// hello
}

// sendAndReceive passes one message through the queue "orders", and prints what came of it.
func sendAndReceive(broker *waggle.Broker, login amqp.SASLType, properties map[string]any) {
	ctx := context.Background()
	conn, err := amqp.NewConn(ctx, testkit.Must(broker.Dial()), &amqp.ConnOptions{SASLType: login, ContainerID: "example"})
	if err != nil {
		fmt.Println("login refused")
		return
	}
	defer conn.Close()
	session := testkit.Must(conn.NewSession(ctx, nil))
	sender := testkit.Must(session.NewSender(ctx, "orders", nil))
	err = sender.Send(ctx, &amqp.Message{Value: "hello", ApplicationProperties: properties}, nil)
	if refusal, refused := errors.AsType[*amqp.Error](err); refused {
		fmt.Println("refused:", refusal.Description)
		return
	}
	receiver := testkit.Must(session.NewReceiver(ctx, "orders", nil))
	m := testkit.Must(receiver.Receive(ctx, nil))
	fmt.Println("received", m.Value, m.ApplicationProperties)
	if err := errors.Join(receiver.AcceptMessage(ctx, m), receiver.Close(ctx)); err != nil {
		fmt.Println(err)
	}
}

func ExampleInterceptor_connect() {
	broker := testkit.Must(waggle.Start(waggle.Options{InMemory: true, Interceptors: []waggle.Interceptor{{
		Connect: func(c waggle.Client) error {
			fmt.Println(c.ClientID, "connects by", c.Protocol)
			return nil // an error would end the connection
		},
	}}}))
	defer broker.Close()

	sendAndReceive(broker, nil, nil)
	// Output:
	// example connects by amqp
	// received hello map[]
}

func ExampleInterceptor_send() {
	broker := testkit.Must(waggle.Start(waggle.Options{InMemory: true, Interceptors: []waggle.Interceptor{{
		Send: func(_ waggle.Client, m *waggle.Message) error {
			if m.Property("tenant") == nil {
				return errors.New("every message needs a tenant")
			}
			return m.SetProperty("checked", true)
		},
	}}}))
	defer broker.Close()

	sendAndReceive(broker, nil, nil)
	sendAndReceive(broker, nil, map[string]any{"tenant": "acme"})
	// Output:
	// refused: every message needs a tenant
	// received hello map[checked:true tenant:acme]
}

func ExampleInterceptor_deliver() {
	broker := testkit.Must(waggle.Start(waggle.Options{InMemory: true, Interceptors: []waggle.Interceptor{{
		Deliver: func(_ waggle.Client, m *waggle.Message) error {
			return m.SetProperty("attempt", m.Redeliveries()+1)
		},
	}}}))
	defer broker.Close()

	sendAndReceive(broker, nil, nil)
	// Output: received hello map[attempt:1]
}

func ExampleInterceptor_settle() {
	settlements := make(chan waggle.Settlement, 1)
	broker := testkit.Must(waggle.Start(waggle.Options{InMemory: true, Interceptors: []waggle.Interceptor{{
		Settle: func(_ waggle.Client, s waggle.Settlement) error {
			settlements <- s
			return nil
		},
	}}}))
	defer broker.Close()

	sendAndReceive(broker, nil, nil)
	s := <-settlements
	fmt.Println(s.Outcome, "on", s.Queue)
	// Output:
	// received hello map[]
	// accepted on orders
}

func ExampleAuthenticator() {
	broker := testkit.Must(waggle.Start(waggle.Options{
		InMemory: true,
		Config:   `roles: [{name: clerk, grants: [{match: orders, allow: [create, send, consume]}]}]`,
		Log:      slog.New(slog.DiscardHandler),
		Authenticator: func(_ context.Context, c waggle.Credentials) (waggle.User, error) {
			if subtle.ConstantTimeCompare([]byte(c.Password), []byte("open sesame")) != 1 {
				return waggle.User{}, errors.New("wrong password")
			}
			return waggle.User{Name: c.User, Roles: []string{"clerk"}}, nil
		},
	}))
	defer broker.Close()

	sendAndReceive(broker, amqp.SASLTypePlain("shop", "open barley"), nil)
	sendAndReceive(broker, amqp.SASLTypePlain("shop", "open sesame"), nil)
	// Output:
	// login refused
	// received hello map[]
}
