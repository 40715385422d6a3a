//go:build interop

package chaos

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/wagglemq/waggle/cluster/status"
	"github.com/wagglemq/waggle/internal/testkit"
)

func (n *node) awaitLog(t *testing.T, text string) {
	t.Helper()
	eventually(t, func() error {
		if !strings.Contains(n.Log(), text) {
			return fmt.Errorf("%s has not logged %q", n.name, text)
		}
		return nil
	})
}

func (n *node) whenReady(t *testing.T) *node {
	t.Helper()
	eventually(t, func() error { return n.get("/readyz", nil) })
	return n
}

func (n *node) expectMembers(t *testing.T, count int) {
	t.Helper()
	var s status.Cluster
	if testkit.OK(t, n.get("/api/v1/nodes", &s)); len(s.Nodes) != count {
		t.Errorf("%s has these members: %+v", n.name, s.Nodes)
	}
}

func TestAWrongSecretIsRefused(t *testing.T) {
	t.Parallel()
	c := newCluster(t, nil)
	member, stranger := c.add(c.plan(), "--expect", "1").whenReady(t), c.plan()
	c.launch(stranger, "--cluster", stranger.gossip, "--join", member.gossip, "--cluster-secret", "not the secret of this test run")
	stranger.awaitLog(t, "--cluster-secret")
	eventually(t, func() error {
		if err := stranger.get("/readyz", nil); err == nil || !strings.Contains(err.Error(), "--cluster-secret") {
			return fmt.Errorf("/readyz does not name the secret: %w", err)
		}
		return nil
	})
	member.expectMembers(t, 1)
}

func TestAForeignClusterIsRefused(t *testing.T) {
	t.Parallel()
	ours, theirs := newCluster(t, nil), newCluster(t, nil)
	theirs.named = 10
	member, foreigner := ours.add(ours.plan(), "--expect", "1").whenReady(t), theirs.add(theirs.plan(), "--expect", "1").whenReady(t)
	here, there := fill(t, plain, 10, member), fill(t, plain, 10, foreigner)
	foreigner.Stop()
	foreigner.Options.Args = append(foreigner.Options.Args, "--join", member.gossip)
	foreigner.Relaunch()
	foreigner.awaitLog(t, "belongs to another cluster")
	member.awaitLog(t, "belongs to another cluster")
	member.expectMembers(t, 1)
	expectOnceEach(t, member, here, plain)
	expectOnceEach(t, foreigner.whenReady(t), there, plain)
}

func TestJoiningByName(t *testing.T) {
	t.Parallel()
	c := newCluster(t, nil)
	nodes := []*node{c.plan(), c.plan(), c.plan()}
	name := strings.Replace(nodes[2].gossip, "127.0.0.1", "localhost", 1)
	for _, n := range nodes {
		c.admit(c.launch(n, "--cluster", n.gossip, "--join", name, "--expect", "3"))
	}
	c.awaitSafe()
	expectOnceEach(t, nodes[0], fill(t, plain, 10, nodes...), plain)
}

func TestASingleBrokerFoundsAClusterWithItsData(t *testing.T) {
	t.Parallel()
	c := newCluster(t, nil)
	first := c.launch(c.plan()).whenReady(t)
	subscriber := dial(t, first)
	testkit.OK(t, subscriber.subscribe(audit, 1))
	subscriber.close()
	sent := fill(t, plain, 500, first)
	first.Stop()
	c.add(first, "--expect", "3")
	second, third := c.add(c.plan(), "--expect", "3"), c.add(c.plan(), "--expect", "3")
	c.awaitSafe()
	first.Kill()
	maps.Copy(sent, fill(t, topic, 10, second))
	expectOnceEach(t, third, sent, plain, audit)
}
