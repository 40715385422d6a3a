package admin

import (
	"context"

	"github.com/wagglemq/waggle/admin/api"
	"github.com/wagglemq/waggle/cluster/status"
)

// Cluster is what the API needs of a cluster. Its refusals are engine errors.
type Cluster interface {
	Status(ctx context.Context) (status.Cluster, error)
	// Drain starts or resumes emptying a node, and returns at once. The drain outlives ctx.
	Drain(ctx context.Context, node, to string) (status.Drain, error)
	// DrainProgress goes on answering, with Done, after the drain has removed the node.
	DrainProgress(ctx context.Context, node string) (status.Drain, error)
	// Remove retires a dead node.
	Remove(ctx context.Context, node string) error
}

func (s *Server) clusterRoutes() []Route {
	clustered := func(handle func(*Call) (any, error)) func(*Call) (any, error) {
		if s.Cluster != nil {
			return handle
		}
		return func(*Call) (any, error) {
			return nil, refuse(api.CodeConflict, "this broker is a single node, with no other to take its messages: form a cluster with --cluster, or take a backup")
		}
	}
	return []Route{
		{Method: "GET", Path: "/nodes", Name: "node.list", Summary: "Show the nodes, and how many more failures the data can take.",
			WithoutEngine: true, Response: status.Cluster{}, Handle: s.listNodes},
		{Method: "POST", Path: "/nodes/{name}/drain", Name: "node.drain", Summary: "Start or resume moving everything off a node, which then leaves the cluster.",
			Access: Administrator, Audited: true, WithoutEngine: true, Request: api.DrainRequest{}, Response: status.Drain{},
			Handle: clustered(func(c *Call) (any, error) {
				var request api.DrainRequest
				if err := c.Decode(&request); err != nil {
					return nil, err
				}
				return s.Cluster.Drain(c.Context(), c.Path("name"), request.To)
			})},
		{Method: "GET", Path: "/nodes/{name}/drain", Name: "node.drain-progress", Summary: "Show how far a drain has come.",
			Access: Administrator, WithoutEngine: true, Response: status.Drain{},
			Handle: clustered(func(c *Call) (any, error) { return s.Cluster.DrainProgress(c.Context(), c.Path("name")) })},
		{Method: "DELETE", Path: "/nodes/{name}", Name: "node.remove", Summary: "Retire a dead node.",
			Access: Administrator, Audited: true, WithoutEngine: true,
			Handle: clustered(func(c *Call) (any, error) { return nil, s.Cluster.Remove(c.Context(), c.Path("name")) })},
	}
}

func (s *Server) listNodes(c *Call) (any, error) {
	if s.Cluster != nil {
		return s.Cluster.Status(c.Context())
	}
	self := status.Node{Name: s.Node, ClientURLs: s.ClientURLs, State: status.Alive}
	if c.Engine != nil {
		for _, q := range c.Engine.Queues() {
			self.Backlog += q.Depth
			self.Consumers += q.Consumers
			if q.Consumers == 0 {
				continue
			}
			detail, _ := c.Engine.Queue(q.Name) // empty if the queue has just gone
			for _, consumer := range detail.ConsumerList {
				if !consumer.Browser {
					self.IdleCredit += consumer.Credit
				}
			}
		}
	}
	safety := "This is a single node: confirmed messages survive a crash or a power cut, but not the loss of its disk."
	if s.Config.Current().Storage == "memory" {
		safety = "This is a single node that stores in memory: every message is lost when it stops."
	}
	return status.Cluster{Self: s.Node, Safety: safety, Nodes: []status.Node{self}}, nil
}
