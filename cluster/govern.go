package cluster

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"
)

// heavyBytes is the backlog above which a new node founds a shard rather than wait for a copy of a spare one.
const heavyBytes = 32 << 20

var errOvertaken = errors.New("the record has changed meanwhile")

// govern writes to the catalog what the leaders on this node have decided or achieved.
func (n *Node) govern() {
	deadSince, outages := map[uint32]time.Time{}, map[uint64]outage{}
	for pause(n.ctx, beatInterval, n.toGovern) {
		if n.stopping.Load() {
			continue
		} else if !n.removed.Load() {
			n.logOutages(outages)
		}
		for _, h := range n.allHosts() {
			if h.id != catalogGroup && h.group.State().CanLead && h.group.Leased() && n.Leased() {
				n.reportProgress(h)
			}
		}
		if n.keeper() == nil {
			clear(deadSince)
			continue
		}
		n.reviewNodes(deadSince)
		for {
			l := n.catalog.layout.Load()
			if next := planShards(l, n.aliveNodes(l)); next == nil || n.applyChange(next) != nil {
				break
			}
		}
	}
}

func (n *Node) applyChange(c *change) error {
	subject := c.after
	if subject == nil {
		subject = c.before
	}
	return updateRecord(n.ctx, n, sectionShards, subject.ID, func(current *shardRecord) (*shardRecord, error) {
		if !bytes.Equal(encode(current), encode(c.before)) {
			return nil, errOvertaken
		}
		return c.after, nil
	})
}

// reportProgress records that a shard has enough voters, and which replicas have joined and left it.
func (n *Node) reportProgress(h *host) {
	l := n.catalog.layout.Load()
	before, catalog := l.shards[h.id], n.host(catalogGroup)
	if before == nil || catalog == nil || before.Ready && before.Owned && !before.moving() {
		return
	}
	after, state := before.clone(), h.group.State()
	after.Ready = before.Ready || min(len(state.Voters), len(catalog.group.State().Voters)) >= l.votersNeeded()
	after.Joining = without(after.Joining, state.Voters)
	if len(before.Leaving) > 0 {
		// The group is asked after it has been told, so no change that adds one of them can still be on its way.
		if h.group.Want(before.Members, nil); h.group.Settled() {
			state = h.group.State()
			after.Leaving = slices.DeleteFunc(after.Leaving, func(member uint64) bool {
				return !slices.Contains(state.Voters, member) && !slices.Contains(state.Learners, member)
			})
		}
	}
	if run := h.run.Load(); run != nil && run.engine != nil && !before.Owned && time.Since(h.weighedAt) > time.Second {
		h.weighedAt, after.Heavy = time.Now(), run.engine.Load().Bytes > heavyBytes
	}
	if !bytes.Equal(encode(before), encode(after)) {
		_ = n.applyChange(&change{before, after})
	}
}

// reviewNodes marks those that have been dead for too long or are back, and removes those that are drained.
func (n *Node) reviewNodes(deadSince map[uint32]time.Time) {
	l := n.catalog.layout.Load()
	alive := n.aliveNodes(l)
	for _, node := range l.members() {
		if alive[node.ID] {
			delete(deadSince, node.ID)
		} else if deadSince[node.ID].IsZero() {
			deadSince[node.ID] = time.Now()
		}
		gone := !alive[node.ID] && (node.Gone || time.Since(deadSince[node.ID]) > n.options.ReplaceAfter)
		if gone != node.Gone && (gone || n.heardLately(node.ID)) {
			if gone {
				n.log.Warn("a node has been gone for too long; rebuilding its replicas elsewhere", "node", node.Name)
			}
			_ = n.changeNode(n.ctx, node.ID, func(record *nodeRecord) { record.Gone = gone })
		}
		if node.Draining && n.replicasOn(l, node.ID) == 0 {
			n.log.Info("a node is drained, and leaves the cluster", "node", node.Name)
			_ = n.markRemoved(n.ctx, node.ID)
		}
	}
}

// replicasOn counts what the cluster still needs of a node, its vote in the catalog included.
func (n *Node) replicasOn(l *layout, node uint32) (count int) {
	for _, shard := range l.shards {
		if shard.replicaOn(node) != 0 || shard.Host == node {
			count++
		}
	}
	if h := n.host(catalogGroup); h != nil && memberOn(node, h.group.State().Voters) != 0 {
		count++
	}
	return count
}

func (n *Node) changeNode(ctx context.Context, node uint32, change func(*nodeRecord)) error {
	return updateRecord(ctx, n, sectionNodes, node, func(record *nodeRecord) (*nodeRecord, error) {
		if record != nil {
			change(record)
		}
		return record, nil
	})
}

func (n *Node) markRemoved(ctx context.Context, node uint32) error {
	return n.changeNode(ctx, node, func(record *nodeRecord) { record.Removed = true })
}
