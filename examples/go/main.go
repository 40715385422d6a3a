// This example sends an order and receives it again, with go-amqp.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/Azure/go-amqp"
)

func main() {
	url := "amqp://127.0.0.1:5672"
	if len(os.Args) > 1 {
		url = os.Args[1]
	}
	if err := run(url); err != nil {
		log.Fatal(err)
	}
}

func run(url string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	conn, err := amqp.Dial(ctx, url, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}

	sender, err := session.NewSender(ctx, "orders", nil)
	if err != nil {
		return err
	}
	// AMQP messages are not durable unless they say so.
	order := &amqp.Message{Header: &amqp.MessageHeader{Durable: true, Priority: 4}, Value: "honey from Go"}
	if err := sender.Send(ctx, order, nil); err != nil {
		return err
	}

	receiver, err := session.NewReceiver(ctx, "orders", nil)
	if err != nil {
		return err
	}
	received, err := receiver.Receive(ctx, nil)
	if err != nil {
		return err
	}
	fmt.Println("received:", received.Value)
	if err := receiver.AcceptMessage(ctx, received); err != nil {
		return err
	}
	return session.Close(ctx)
}
