// Command run starts one peer, prints its addresses as a line of JSON, and
// stops it on an interrupt:
//
//	go run ./interop/peers/run artemis [QUEUE...]
//	go run ./interop/peers/run rabbitmq [QUORUM_QUEUE...]
//	go run ./interop/peers/run nats
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/wagglemq/waggle/interop/peers"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var broker *peers.Broker
	err := errors.New("usage: run artemis|rabbitmq|nats [QUEUE...]")
	if len(args) > 0 {
		switch args[0] {
		case "artemis":
			broker, err = peers.StartArtemis(ctx, peers.ArtemisOptions{Queues: args[1:]})
		case "rabbitmq":
			broker, err = peers.StartRabbitMQ(ctx, peers.RabbitMQOptions{QuorumQueues: args[1:]})
		case "nats":
			broker, err = peers.StartNATS(ctx, "")
		}
	}
	if err != nil {
		return err
	}
	defer broker.Stop()
	if err := json.NewEncoder(os.Stdout).Encode(broker); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
