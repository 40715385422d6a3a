//go:build interop

package gateway

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/wagglemq/waggle/admin/api"
	"github.com/wagglemq/waggle/internal/testkit"
	"github.com/wagglemq/waggle/interop/broker"
	"github.com/wagglemq/waggle/interop/peers"
)

// killQueues must exist at the far broker.
var killQueues = []string{"push-far", "push-waggle", "pull-far", "pull-waggle"}

// crossWhileKilled sends a backlog over a bridge in each direction, and kills
// each broker in the middle of it.
func crossWhileKilled(t *testing.T, peer *peers.Broker, far endpoint, login string, farDetectsDuplicates bool) {
	const count = 4000
	config := "bridges:\n"
	for _, queue := range killQueues {
		// A small window keeps the crossing slow enough to be interrupted.
		config += fmt.Sprintf("  - {name: %s, direction: %.4s, urls: ['amqp://%s'], from: %[1]s, window: 16, max_retry_delay: 500ms, paused: true%[4]s}\n",
			queue, queue, peer.AMQP, login)
	}
	b := broker.Start(t, broker.Options{Config: config})
	for _, queue := range killQueues {
		t.Run(queue, func(t *testing.T) {
			pushing := queue[:4] == "push"
			source, target := far, at(b.Addr)
			if pushing {
				source, target = target, source
			}
			source.send(t, queue, numbered(0, count)...)
			run(t, b, "bridge resume "+queue)
			state := awaitBridge(t, b, queue, func(s api.Bridge) bool { return s.Forwarded >= count/10 })
			if queue[5:] == "far" {
				peer.Kill()
				state = awaitBridge(t, b, queue, func(s api.Bridge) bool { return s.State == api.BridgeRetrying })
				testkit.OK(t, peer.Restart(t.Context()))
			} else {
				b.Kill()
				b.Restart()
			}
			if state.Forwarded > count*9/10 {
				t.Fatalf("the kill came too late to show anything: %d had crossed", state.Forwarded)
			}

			// Order is kept, so whatever is repeated comes before this one.
			source.send(t, queue, numbered(count, 1)...)
			next, done := target.consumer(t, queue)
			defer done()
			repeats := 0
			for want := 0; want <= count; {
				switch got, _ := strconv.Atoi(text(next())); {
				case got == want:
					want++
				case got < want && pushing && !farDetectsDuplicates:
					repeats++
				default:
					t.Fatalf("got the message %d, want %d", got, want)
				}
			}
			end := awaitBridge(t, b, queue, func(s api.Bridge) bool { return s.Backlog == 0 })
			if end.Rejected != 0 {
				t.Errorf("got %+v", end)
			}
			t.Logf("killed after %d of %d; %d repeated", state.Forwarded, count, repeats)
			run(t, b, "bridge pause "+queue)
		})
	}
}
