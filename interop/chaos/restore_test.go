//go:build interop

package chaos

import (
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/wagglemq/waggle/internal/testkit"
)

// onOneAndOnThree starts a single broker, and a cluster, on the data that prepare puts in a directory.
func onOneAndOnThree(t *testing.T, prepare func(t *testing.T, data string), check func(*testing.T, *node)) {
	t.Run("one node", func(t *testing.T) {
		c := newCluster(t, nil)
		n := c.plan()
		prepare(t, c.home(n)+"/waggle-data")
		check(t, c.launch(n).whenReady(t))
	})
	t.Run("three nodes", func(t *testing.T) {
		c := newCluster(t, nil)
		first, second, third := c.plan(), c.plan(), c.plan()
		prepare(t, c.home(first)+"/waggle-data")
		for _, n := range []*node{first, second, third} {
			c.add(n, "--expect", "3")
		}
		c.awaitSafe()
		first.Kill()
		check(t, third)
	})
}

func TestRecoveryAfterAMajorityIsLost(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, nil)
	nodes := c.members()
	sent, survivor := fill(t, plain, 200, nodes...), nodes[2]
	// Without its neighbour, a send needs the survivor, which then has all that came before.
	for _, through := range nodes {
		paused := c.others(survivor)[0]
		if paused == through {
			paused = c.others(survivor)[1]
		}
		paused.Stop()
		client := dial(t, through)
		testkit.OK(t, client.call("SEND", "last of "+through.name, "destination:"+plain))
		sent["last of "+through.name] = true
		client.close()
		paused.Relaunch()
		c.awaitSafe()
	}
	for _, n := range c.others(survivor) {
		n.Kill()
		testkit.OK(t, os.RemoveAll(n.DataDir()))
	}
	eventually(t, func() error {
		if err := survivor.get("/readyz", nil); err == nil || !strings.Contains(err.Error(), "majority") {
			return errors.New("/readyz does not say that the majority is gone")
		}
		return nil
	})
	if _, err := dialSTOMP(t.Context(), survivor); err == nil || !strings.Contains(err.Error(), "majority") {
		t.Errorf("a client was told: %v", err)
	}
	if said := survivor.waggle(t, "cluster", "status"); !strings.Contains(said, "recover") {
		t.Errorf("the status does not name the way out:\n%s", said)
	}
	survivor.Stop()
	onOneAndOnThree(t, func(t *testing.T, data string) {
		if said := waggle(t, "cluster", "recover", survivor.DataDir(), "--data", data); strings.Count(said, "from 1 of 3 copies") != 3 {
			t.Errorf("it does not say what may be missing:\n%s", said)
		}
	}, func(t *testing.T, n *node) { expectOnceEach(t, n, sent, plain) })
}

// TestBackupUnderLoad keeps a fixed set of messages moving between two queues and three nodes.
func TestBackupUnderLoad(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, nil)
	nodes := c.members()
	sent := fill(t, inbox, 100, nodes...)
	var moves atomic.Int64
	var movers sync.WaitGroup
	for i, route := range [][2]string{{inbox, outbox}, {outbox, inbox}, {inbox, outbox}} {
		client := dial(t, nodes[i])
		testkit.OK(t, client.subscribe(route[0], 20))
		movers.Go(func() {
			for m, err := client.receive(patience); err == nil; m, err = client.receive(patience) {
				if client.write(encode("BEGIN", "", "transaction:t")+encode("ACK", "", "id:"+m.headers["ack"], "transaction:t")+
					encode("SEND", m.body, "destination:"+route[1], "transaction:t")) != nil || client.call("COMMIT", "", "transaction:t") != nil {
					return
				}
				moves.Add(1)
			}
		})
	}
	awaitMoves := func(count int64) {
		count += moves.Load()
		eventually(t, func() error {
			if moves.Load() < count {
				return errors.New("the messages do not move")
			}
			return nil
		})
	}
	awaitMoves(400)
	file := t.TempDir() + "/cluster.backup"
	nodes[1].waggle(t, "backup", file)
	awaitMoves(20)
	for _, n := range nodes {
		n.Kill()
	}
	movers.Wait()
	onOneAndOnThree(t, func(t *testing.T, data string) { waggle(t, "restore", file, "--data", data) },
		func(t *testing.T, n *node) { expectOnceEach(t, n, sent, inbox, outbox) })
}
