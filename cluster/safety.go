package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/wagglemq/waggle/cluster/replica"
	"github.com/wagglemq/waggle/cluster/status"
)

const (
	// farBehindEntries is the lag at which a replica could not yet stand in for another.
	farBehindEntries = 100
	// outageNotice is how long a shard may go unserved before that is logged. It outlasts an election.
	outageNotice = 10 * time.Second

	recoverHint = "see `waggle cluster recover --help`"
)

// margin is how many more voters a group can lose. Below zero it has no majority.
func margin(voters []uint64, lost func(member uint64) bool) int {
	return len(slices.DeleteFunc(slices.Clone(voters), lost)) - (len(voters)/2 + 1)
}

// leastMargin supposes the worst of a shard whose replicas are moving: only its
// leader knows whether its voters are the old ones, the new ones or both.
func (r *shardRecord) leastMargin(lost func(member uint64) bool) int {
	both := slices.Concat(r.Members, r.Leaving)
	old := slices.DeleteFunc(slices.Clone(both), func(member uint64) bool { return slices.Contains(r.Joining, member) })
	return min(margin(old, lost), margin(r.Members, lost), margin(both, lost))
}

func (n *Node) silent(member uint64) bool { return !n.heardLately(nodeOf(member)) }

// unserved reports whether a shard that may hold messages has no engine that this node hears.
func (n *Node) unserved(shard *shardRecord) bool {
	return shard.Ready && time.Since(n.leaderOf(shard.ID).at) >= silenceTime
}

// judgeSafety finds the group that is closest to losing its majority.
func (n *Node) judgeSafety(s *status.Cluster, l *layout, leads map[uint64]*replica.State) {
	catalog := n.host(catalogGroup)
	if catalog == nil || len(l.nodes) == 0 || n.removed.Load() {
		why, _ := n.whyNotServing()
		s.Safety = "This node is in no cluster: " + why.Error() + "."
		return
	}
	least, copying, unserved := maxCatalogVoters, false, false
	weigh := func(state *replica.State) {
		behind := func(member uint64) bool { return state.Lag[member] > farBehindEntries }
		least = min(least, margin(state.Voters, func(member uint64) bool { return n.silent(member) || behind(member) }))
		copying = copying || len(state.Voters) < shardReplicas || slices.ContainsFunc(state.Voters, behind)
	}
	if lead := leads[catalogGroup]; lead != nil {
		weigh(lead)
	} else {
		weigh(catalog.group.State())
	}
	for id, shard := range l.shards {
		out := n.unserved(shard)
		if lead := leads[id]; lead != nil {
			weigh(lead)
		} else if out {
			least = min(least, shard.leastMargin(n.silent))
		} else {
			least = min(least, max(shard.leastMargin(n.silent), 0))
		}
		copying, unserved = copying || shard.moving(), unserved || out
	}
	switch nodes := len(l.members()); {
	case least < 0:
		s.Safety = "Some data is out of reach: a majority of its replicas is down. Start the missing nodes; if they are lost for good, " + recoverHint + "."
	case unserved:
		s.Safety = "Some data is out of reach until its shard has a leader. If that takes more than a few seconds, check the nodes' logs and the network between them."
	case least > 0:
		s.FailuresTolerated, s.Safety = least, "Any one node can fail with no message lost or out of reach."
	case nodes == 1:
		s.Safety = "One node holds the only copy of the data. Add two nodes to survive the loss of one."
	case nodes == 2:
		s.Safety = "Two nodes give no failover: if either stops, the other stops serving too. Add a third."
	case copying && len(s.Unreachable) == 0:
		s.Safety = "No node can fail yet: replicas are still being copied."
	default:
		s.Safety = "No further node can fail without some data going out of reach. Bring the missing node back, or add one and remove it."
	}
}

// lostMajority returns an error that names the missing replicas, if waiting will not give the shard a leader.
func (n *Node) lostMajority(l *layout, shard *shardRecord) error {
	if shard == nil || !n.unserved(shard) || shard.leastMargin(n.silent) >= 0 {
		return nil
	}
	var missing []string
	for _, member := range slices.Concat(shard.Members, shard.Leaving) {
		if node := l.nodes[nodeOf(member)]; node.Removed {
			missing = append(missing, "the former "+node.Name)
		} else if n.silent(member) {
			missing = append(missing, node.Name)
		}
	}
	slices.Sort(missing)
	return fmt.Errorf("the shard of %s has no majority without its replicas on %s; start what is missing, or if it is lost for good, %s",
		l.nodeName(shard.Host), strings.Join(missing, " and "), recoverHint)
}

// outage is a time in which a shard has no engine.
type outage struct {
	since  time.Time
	logged bool
}

// logOutages says when a shard has been out of reach for a while, and when it is back.
func (n *Node) logOutages(outages map[uint64]outage) {
	l := n.catalog.layout.Load()
	for id, shard := range l.shards {
		switch known, began := outages[id]; {
		case !n.unserved(shard):
			if delete(outages, id); known.logged {
				n.log.Info("a shard is within reach again", "shard", recordName(id))
			}
		case !began:
			outages[id] = outage{since: time.Now()}
		case !known.logged && time.Since(known.since) >= outageNotice:
			why := errNoLeader
			if !n.Leased() {
				why = errCutOff
			}
			n.log.Error("a shard's messages are out of reach", "shard", recordName(id), "reason", cmp.Or(n.lostMajority(l, shard), why))
			outages[id] = outage{logged: true}
		}
	}
}

var errNoLeader = errors.New("this node hears no leader for it; check the other nodes' logs and the network between them")

// indispensable reports whether a shard could never have a majority again if a
// dead node were removed. A removal is final, whereas its disk may yet come back.
func (n *Node) indispensable(ctx context.Context, l *layout, node uint32) bool {
	lost := func(member uint64) bool { return nodeOf(member) == node || l.lost(member) }
	for id, shard := range l.shards {
		if !shard.Ready || shard.replicaOn(node) == 0 || shard.leastMargin(lost) >= 0 {
			continue
		} else if n.unserved(shard) {
			return true
		}
		answer, _ := reportMethod.call(ctx, n, n.leaderOf(id).node, true, defaultCallTimeout)
		if lead := answer.Leads[id]; lead == nil || margin(lead.Voters, lost) < 0 {
			return true
		}
	}
	return false
}
