//go:build interop

package chaos

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/wagglemq/waggle/cluster/status"
	"github.com/wagglemq/waggle/internal/testkit"
)

// fill sends count messages through each node, waits for every receipt, and returns their bodies.
func fill(t *testing.T, queue string, count int, nodes ...*node) map[string]bool {
	t.Helper()
	sent := map[string]bool{}
	for _, n := range nodes {
		client := dial(t, n)
		var frames strings.Builder
		for i := range count {
			body := fmt.Sprint(n.name, "-", i)
			sent[body] = true
			frames.WriteString(encode("SEND", body, "destination:"+queue, "receipt:r"))
		}
		testkit.OK(t, client.write(frames.String()))
		for range count {
			_, err := client.read(patience)
			testkit.OK(t, err)
		}
		client.close()
	}
	return sent
}

func dial(t *testing.T, n *node) *stompClient {
	t.Helper()
	client, err := dialSTOMP(t.Context(), n)
	testkit.OK(t, err)
	return client
}

// expectOnceEach empties the queues through one node, and returns the longest wait for a message.
func expectOnceEach(t *testing.T, n *node, sent map[string]bool, queues ...string) (longest time.Duration) {
	t.Helper()
	last, client := time.Now(), dial(t, n)
	defer client.close()
	for _, queue := range queues {
		testkit.OK(t, client.write(encode("SUBSCRIBE", "", "id:"+queue, "destination:"+queue, "ack:client-individual", "prefetch-count:200")))
	}
	for seen := map[string]bool{}; len(seen) < len(sent); {
		m, err := client.read(patience)
		if err != nil {
			t.Fatalf("after %d of %d messages: %v", len(seen), len(sent), err)
		} else if seen[m.body] || !sent[m.body] {
			t.Fatalf("%q came twice, or was never sent", m.body)
		}
		seen[m.body], longest, last = true, max(longest, time.Since(last)), time.Now()
		testkit.OK(t, client.write(encode("ACK", "", "id:"+m.headers["ack"])))
	}
	// A further copy would stay unacknowledged, and so be counted.
	eventually(t, n.empty)
	return longest
}

func TestALostNodeAndDiskLoseNoMessage(t *testing.T) {
	c := startCluster(t, 3, nil)
	nodes := c.members()
	sent := fill(t, plain, 3000, nodes...)
	nodes[0].Kill()
	testkit.OK(t, os.RemoveAll(nodes[0].DataDir()))
	longest := expectOnceEach(t, nodes[1], sent, plain)
	t.Logf("%d messages, once each; the longest wait was %s", len(sent), longest.Round(time.Millisecond))
	// The promise is about time-outs and elections, so a busy machine may miss it: only a fault run demands it.
	if *required && longest > 3*time.Second {
		t.Error("the consumer waited for more than 3 s")
	}
}

func TestGrowingAndDrainingUnderLoad(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, nil)
	w, original := startWorkload(c, 1), c.members()
	w.awaitProgress()
	fourth, fifth := c.add(c.plan()), c.add(c.plan())
	c.awaitSafe()
	w.awaitProgress()
	c.drain(original[0], fourth)
	w.awaitProgress()
	c.drain(original[1], original[1])
	w.awaitProgress()
	c.add(c.plan())
	c.awaitReady()
	c.drain(original[2], fifth)
	for _, n := range original {
		testkit.OK(t, os.RemoveAll(n.DataDir()))
	}
	w.awaitProgress()
	w.finish()
}

func TestRollingRestart(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, nil)
	w := startWorkload(c, 2)
	w.awaitProgress()
	for _, n := range c.members() {
		// This client stays on another node, and times a send, its delivery and the acknowledgement.
		client, queue, stop := dial(t, c.others(n)[0]), "/queue/probe", make(chan struct{})
		testkit.OK(t, client.subscribe(queue, 1))
		var longest time.Duration
		ended := make(chan error, 1)
		go func() {
			for {
				began := time.Now()
				err := roundTrip(client, queue)
				longest = max(longest, time.Since(began))
				select {
				case <-stop:
				case <-time.After(holdTime):
					if err == nil {
						continue
					}
				}
				ended <- err
				return
			}
		}()
		began := time.Now()
		n.Stop()
		stopped := time.Since(began)
		n.Relaunch()
		c.awaitSafe()
		close(stop)
		testkit.OK(t, <-ended)
		client.close()
		t.Logf("%s stopped in %s; the longest round trip on another node took %s", n.name, stopped.Round(time.Millisecond), longest.Round(time.Millisecond))
		w.awaitProgress()
	}
	w.finish()
}

func roundTrip(client *stompClient, queue string) error {
	if err := client.call("SEND", "probe", "destination:"+queue); err != nil {
		return err
	}
	m, err := client.receive(answerWait)
	if err != nil {
		return err
	}
	return client.call("ACK", "", "id:"+m.headers["ack"])
}

func TestADeadNodeIsRemovedAndCannotReturn(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, nil)
	dead, survivor := c.members()[0], c.members()[1]
	sent := fill(t, plain, 100, c.members()...)
	dead.Kill()
	c.nodes = c.others(dead)
	eventually(t, func() error {
		var s status.Cluster
		if err := survivor.get("/api/v1/nodes", &s); err != nil || s.FailuresTolerated > 0 {
			return fmt.Errorf("the status has not noticed: %s %w", s.Safety, err)
		}
		return nil
	})
	c.add(c.plan())
	c.awaitReady()
	survivor.waggle(t, "cluster", "remove", dead.name, "--yes")
	c.awaitSafe()
	dead.Relaunch()
	dead.awaitLog(t, "removed from its cluster")
	survivor.Kill()
	expectOnceEach(t, c.others(survivor)[1].whenReady(t), sent, plain)
}
