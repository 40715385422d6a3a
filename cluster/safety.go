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
	"github.com/wagglemq/waggle/engine"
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
	return min(margin(without(both, r.Joining), lost), margin(r.Members, lost), margin(both, lost))
}

func (n *Node) silent(member uint64) bool { return !n.heardLately(nodeOf(member)) }

// unserved reports whether a shard that may hold messages has no engine that this node hears.
func (n *Node) unserved(shard *shardRecord) bool {
	return shard.Ready && time.Since(n.leaderOf(shard.ID).at) >= silenceTime
}

// judgeSafety finds the group that is closest to losing its majority. The
// absent nodes were asked for their state, and did not answer.
func (n *Node) judgeSafety(s *status.Cluster, l *layout, leads map[uint64]*replica.State, absent []uint32) {
	catalog := n.host(catalogGroup)
	if catalog == nil || len(l.nodes) == 0 || n.removed.Load() {
		why, _ := n.whyNotServing()
		s.Safety = "This node is in no cluster: " + why.Error() + "."
		return
	}
	down := func(member uint64) bool {
		return n.silent(member) || l.lost(member) || slices.Contains(absent, nodeOf(member))
	}
	least, copying, apart, unserved := maxCatalogVoters, false, false, false
	weigh := func(state *replica.State) {
		behind := func(member uint64) bool { return state.Lag[member] > farBehindEntries }
		unheard := func(member uint64) bool { return slices.Contains(state.Unheard, member) }
		left := margin(state.Voters, func(member uint64) bool { return down(member) || behind(member) || unheard(member) })
		if state.CanLead {
			left = max(left, 0) // it has a majority, whatever this node hears
		}
		least = min(least, left)
		copying = copying || len(state.Voters) < shardReplicas || slices.ContainsFunc(state.Voters, behind)
		apart = apart || slices.ContainsFunc(state.Voters, unheard)
	}
	weigh(cmp.Or(leads[catalogGroup], catalog.group.State()))
	for id, shard := range l.shards {
		out := n.unserved(shard)
		if lead := leads[id]; lead != nil {
			weigh(lead)
		} else if out {
			least = min(least, shard.leastMargin(down))
		} else {
			least = min(least, max(shard.leastMargin(down), 0))
		}
		copying, unserved = copying || shard.moving(), unserved || out
	}
	switch nodes := len(l.members()); {
	case (least < 0 || unserved) && !n.attentive():
		s.Safety = "This node has not heard from all the others yet. Ask again in a moment."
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
	case apart && len(s.Unreachable) == 0:
		s.Safety = "No node can fail: a leader does not hear all of its replicas, though their nodes are alive. Check the network between the nodes."
	case copying && len(s.Unreachable) == 0:
		s.Safety = "No node can fail yet: replicas are still being copied."
	default:
		s.Safety = "No further node can fail without some data going out of reach. Bring the missing node back, or add one and remove it."
	}
}

// missing names the nodes of a shard's replicas that are down.
func (l *layout) missing(shard *shardRecord, down func(member uint64) bool) string {
	var names []string
	for _, member := range slices.Concat(shard.Members, shard.Leaving) {
		if name := l.nodeName(nodeOf(member)); l.lost(member) {
			names = append(names, "the former "+name)
		} else if down(member) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return strings.Join(names, " and ")
}

// lostMajority returns an error that names the missing replicas, if waiting will not give the shard a leader.
func (n *Node) lostMajority(l *layout, shard *shardRecord) error {
	if shard == nil || !n.attentive() || !n.unserved(shard) || shard.leastMargin(n.silent) >= 0 {
		return nil
	}
	return fmt.Errorf("the shard of %s has no majority without its replicas on %s; start what is missing, or if it is lost for good, %s",
		l.nodeName(shard.Host), l.missing(shard, n.silent), recoverHint)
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
			why := errCutOff // then the others may well be serving it
			if n.Leased() {
				why = cmp.Or(n.lostMajority(l, shard), errNoLeader)
			}
			n.log.Error("a shard's messages are out of reach", "shard", recordName(id), "reason", why)
			outages[id] = outage{logged: true}
		}
	}
}

var errNoLeader = errors.New("this node hears no leader for it; check the other nodes' logs and the network between them")

// checkRemoval refuses to remove a dead node while a shard of which it keeps a
// replica has no majority. A removal is final, whereas its disk may yet come
// back, and nobody knows whether the other missing ones will.
func (n *Node) checkRemoval(ctx context.Context, l *layout, node uint32) error {
	down := func(member uint64) bool {
		// One that died in the same moment has sent its last beat a little later, and is not silent yet.
		latest, _ := n.lastBeat(nodeOf(member))
		return nodeOf(member) == node || l.lost(member) || nodeOf(member) != n.id && time.Since(latest.at) > silenceTime-2*beatInterval
	}
	for _, shard := range l.sortedShards() {
		if !shard.Ready || shard.replicaOn(node) == 0 || shard.leastMargin(down) >= 0 {
			continue
		} else if !n.unserved(shard) {
			answer, _ := reportMethod.call(ctx, n, n.leaderOf(shard.ID).node, true, defaultCallTimeout)
			if lead := answer.Leads[shard.ID]; lead != nil && margin(lead.Voters, down) >= 0 {
				continue
			}
		}
		return engine.Errorf(engine.Invalid, "%s cannot be given up while a shard has no majority without its replicas on %s; "+
			"start what is missing with its data, or if that is lost for good, %s", l.nodeName(node), l.missing(shard, down), recoverHint)
	}
	return nil
}
