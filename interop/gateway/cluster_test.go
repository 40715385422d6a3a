//go:build interop && cluster

package gateway

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/wagglemq/waggle/admin/api"
	"github.com/wagglemq/waggle/interop/broker"
)

func TestClusterRunsABridgeOnceAndOutlivesItsNode(t *testing.T) {
	const count = 3000
	far := broker.Start(t, broker.Options{})
	nodes := map[string]*broker.Broker{}
	for i, args := range broker.ClusterArgs(t, "node", 3) {
		nodes[fmt.Sprint("node", i+1)] = broker.Launch(t, broker.Options{Args: args})
	}
	for _, node := range nodes {
		node.WaitReady()
		eventually(t, "the cluster", func() bool { return command(t, node, "ready").Run() == nil })
	}
	run(t, nodes["node1"], "bridge create out --from orders --set window=4 --push amqp://"+far.Addr)
	owner := awaitBridge(t, nodes["node1"], "out", running).Node
	var survivor *broker.Broker
	for name, node := range nodes {
		awaitBridge(t, node, "out", func(s api.Bridge) bool { return running(s) && s.Node == owner })
		if name != owner {
			survivor = node
		}
	}
	if connections := strings.Count(run(t, far, "connection list"), "amqp"); connections != 1 {
		t.Errorf("the far broker has %d connections", connections)
	}

	at(survivor.Addr).send(t, "orders", numbered(0, count)...)
	eventually(t, "the first to cross", func() bool { return depth(t, far, "orders") > 0 })
	nodes[owner].Kill()
	if depth(t, far, "orders") == count {
		t.Fatal("the kill came too late to show anything")
	}
	awaitBridge(t, survivor, "out", func(s api.Bridge) bool { return running(s) && s.Node != owner && s.Backlog == 0 })
	eventually(t, "all to cross", func() bool { return depth(t, far, "orders") >= count })
	next, _ := at(far.Addr).consumer(t, "orders")
	seen := map[string]bool{}
	for range depth(t, far, "orders") {
		body := text(next())
		if n, err := strconv.Atoi(body); err != nil || n >= count || seen[body] {
			t.Fatalf("%s came twice, or was never sent", body)
		}
		seen[body] = true
	}
}
