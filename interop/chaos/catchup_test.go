//go:build interop

package chaos

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wagglemq/waggle/cluster/status"
	"github.com/wagglemq/waggle/internal/testkit"
)

func TestCatchingUpStaysWithinTheMemoryLimit(t *testing.T) {
	if !*required {
		t.Skip("it writes over a gigabyte, so it is left to `make chaos-check`")
	}
	const limit, backlog, size = 128 << 20, 200 << 20, 64 << 10
	c := newCluster(t, nil)
	for range 3 {
		c.add(c.plan(), "--expect", "3", "--memory-limit", "128MiB")
	}
	c.awaitSafe()
	nodes := c.members()
	nodes[2].Stop()
	client, body := dial(t, nodes[0]), strings.Repeat("x", size)
	for range backlog / size / 16 {
		testkit.OK(t, client.write(strings.Repeat(encode("SEND", body, "destination:"+plain), 15)))
		testkit.OK(t, client.call("SEND", body, "destination:"+plain))
	}
	for _, how := range []string{"from the log", "from a snapshot"} {
		began := time.Now()
		nodes[2].Relaunch()
		c.awaitSafe()
		eventually(t, func() error { return nodes[0].current(nodes[2].name) })
		t.Logf("caught up %s in %s", how, time.Since(began).Round(time.Millisecond))
		for _, n := range nodes {
			_, peak := n.RSS()
			if t.Logf("%s has peaked at %d MiB", n.name, peak>>20); peak > limit {
				t.Errorf("%s has passed its memory limit", n.name)
			}
		}
		nodes[2].Kill()
		testkit.OK(t, os.RemoveAll(nodes[2].DataDir()))
	}
}

// current returns an error while a replica on the named node is behind.
func (n *node) current(name string) error {
	var s status.Cluster
	if err := n.get("/api/v1/nodes", &s); err != nil {
		return err
	}
	for _, member := range s.Nodes {
		if member.Shard == nil || member.Shard.Leader == "" || !slices.Contains(member.Shard.Replicas, status.Replica{Node: name}) {
			return fmt.Errorf("the shard of %s is at %+v", member.Name, member.Shard)
		}
	}
	return nil
}
