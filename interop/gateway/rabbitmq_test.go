//go:build interop && rabbitmq

package gateway

import (
	"strings"
	"testing"

	"github.com/wagglemq/waggle/admin/api"
	"github.com/wagglemq/waggle/internal/testkit"
	"github.com/wagglemq/waggle/interop/broker"
	"github.com/wagglemq/waggle/interop/peers"
)

func TestRabbitMQ(t *testing.T) {
	rabbit, err := peers.StartRabbitMQ(t.Context(), peers.RabbitMQOptions{QuorumQueues: append([]string{"backlog", "stamped"}, killQueues...)})
	testkit.OK(t, err)
	defer rabbit.Stop()
	far := endpoint{url: "amqp://guest:guest@" + rabbit.AMQP, prefix: "/queues/"}

	t.Run("import", func(t *testing.T) {
		b := broker.Start(t, broker.Options{})
		far.send(t, "backlog", numbered(0, 3)...)
		run(t, b, "import messages --idle 1s --from "+far.url+" backlog", "moved 3 messages")
		at(b.Addr).expect(t, "backlog", 0, 1, 2)
	})
	t.Run("what it cannot do is said", func(t *testing.T) {
		b := broker.Start(t, broker.Options{})
		for name, c := range map[string][2]string{
			"missing":  {"--push %s --from missing", "not-found"},
			"selector": {"--pull %s --from backlog --selector n=1", "selector"},
			"topic":    {"--pull %s --from /topic/t", "bind a queue"},
		} {
			run(t, b, "bridge create "+name+" "+strings.Replace(c[0], "%s", "amqp://"+rabbit.AMQP, 1))
			awaitBridge(t, b, name, func(s api.Bridge) bool { return strings.Contains(s.LastError, c[1]) })
		}
	})
	// RabbitMQ ends the link, instead of rejecting, at a user id that is not the login's.
	t.Run("a message that ends the link blocks nothing", func(t *testing.T) {
		b := broker.Start(t, broker.Options{})
		messages := numbered(0, 3)
		messages[1].Properties.UserID = []byte("someone")
		at(b.Addr).send(t, "stamped", messages...)
		run(t, b, "bridge create stamped --from stamped --set window=1 --push amqp://"+rabbit.AMQP)
		far.expect(t, "stamped", 0, 2)
		at(b.Addr).expect(t, "DLQ", 1)
	})
	t.Run("kills", func(t *testing.T) { crossWhileKilled(t, rabbit, far, ", user: guest, password: guest", false) })
}
