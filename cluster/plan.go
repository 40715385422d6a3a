package cluster

import (
	"cmp"
	"slices"
)

// The planner is a pure function from the layout, and who is alive, to the next
// change. The catalog's leader applies one at a time.

// change replaces a shard's record, or deletes it if after is nil.
type change struct{ before, after *shardRecord }

type planner struct {
	*layout
	alive map[uint32]bool
	load  map[uint32]int // replicas on each node
}

func planShards(l *layout, alive map[uint32]bool) *change {
	p := planner{l, alive, map[uint32]int{}}
	for _, shard := range l.shards {
		for _, member := range shard.Members {
			p.load[nodeOf(member)]++
		}
	}
	for _, step := range []func() *change{p.rehost, p.giveShards, p.repair, p.rebalance} {
		if next := step(); next != nil {
			return next
		}
	}
	return nil
}

func (p *planner) usable() []*nodeRecord {
	return slices.DeleteFunc(p.members(), func(node *nodeRecord) bool { return !node.eligible() || !p.alive[node.ID] })
}

// rehost finds a new host for each shard whose node is leaving.
func (p *planner) rehost() *change {
	for _, shard := range p.sortedShards() {
		host := p.nodes[shard.Host]
		if host.eligible() || host.staying() && shard.Owned {
			continue
		} else if !shard.Ready && !host.HasData {
			return &change{shard, nil} // it never took a message
		}
		hosted := map[uint32]int{}
		for _, other := range p.shards {
			hosted[other.Host]++
		}
		cost := func(node *nodeRecord) int {
			if node.ID == host.DrainTo {
				return -1
			} else if memberOn(node.ID, shard.Members) == 0 {
				return hosted[node.ID] + len(p.shards)
			}
			return hosted[node.ID]
		}
		if usable := p.usable(); len(usable) > 0 {
			after := shard.clone()
			after.Host, after.Owned = slices.MinFunc(usable, func(a, b *nodeRecord) int { return cost(a) - cost(b) }).ID, false
			return &change{shard, after}
		}
	}
	return nil
}

// giveShards gives each node one for its clients: a spare one if that is quick to copy, so that spare ones do not pile up.
func (p *planner) giveShards() *change {
	shards := p.sortedShards()
	for _, node := range p.usable() {
		if p.shardOf(node.ID) != nil {
			continue
		}
		spare := slices.IndexFunc(shards, func(shard *shardRecord) bool { return !shard.Owned && shard.Ready && !shard.Heavy })
		if spare >= 0 && !node.HasData {
			after := shards[spare].clone()
			after.Host, after.Owned = node.ID, true
			return &change{shards[spare], after}
		} else if p.shards[node.Shard] == nil {
			founder := memberOf(node.ID, 1)
			return &change{nil, &shardRecord{ID: node.Shard, Host: node.ID, Owned: true, Members: []uint64{founder}, Founder: founder, Issued: 1}}
		}
	}
	return nil
}

// repair gives each shard three replicas on nodes that stay, one of them on its host.
func (p *planner) repair() *change {
	for _, shard := range p.sortedShards() {
		after := shard.clone()
		for _, member := range shard.Members {
			node := p.nodes[nodeOf(member)]
			// A new shard takes no sends until it has all its replicas, so it cannot wait for a dead node.
			inTheWay := !shard.Ready && !p.alive[node.ID] && node.ID != shard.Host && p.bestNewcomer(after) != nil
			if inTheWay || !node.staying() && len(p.usable()) > 0 {
				after.drop(member)
			}
		}
		if host := p.nodes[shard.Host]; host.eligible() && after.replicaOn(host.ID) == 0 {
			after.add(host.ID)
		}
		for p.countEligible(after) < shardReplicas {
			node := p.bestNewcomer(after)
			if node == nil {
				break // a gone node keeps its replica while there is nowhere better
			}
			after.add(node.ID)
		}
		for len(after.Members) > shardReplicas {
			after.drop(p.worstMember(after))
		}
		if !slices.Equal(after.Members, shard.Members) {
			return &change{shard, after}
		}
	}
	return nil
}

func (r *shardRecord) add(node uint32) {
	r.Issued++
	member := memberOf(node, r.Issued)
	r.Members, r.Joining = append(r.Members, member), append(r.Joining, member)
}

func (r *shardRecord) drop(member uint64) {
	dropped := func(other uint64) bool { return other == member }
	r.Members, r.Joining = slices.DeleteFunc(r.Members, dropped), slices.DeleteFunc(r.Joining, dropped)
	r.Leaving = append(r.Leaving, member)
}

func (p *planner) countEligible(shard *shardRecord) (count int) {
	for _, member := range shard.Members {
		if p.nodes[nodeOf(member)].eligible() {
			count++
		}
	}
	return count
}

// neighbours counts the shard's other replicas in a node's zone.
func (p *planner) neighbours(shard *shardRecord, node *nodeRecord) (count int) {
	for _, member := range shard.Members {
		if other := p.nodes[nodeOf(member)]; other != node && other.eligible() && node.Zone != "" && other.Zone == node.Zone {
			count++
		}
	}
	return count
}

func (p *planner) bestNewcomer(shard *shardRecord) *nodeRecord {
	candidates := slices.DeleteFunc(p.usable(), func(node *nodeRecord) bool { return shard.replicaOn(node.ID) != 0 })
	if len(candidates) == 0 {
		return nil
	}
	return slices.MinFunc(candidates, func(a, b *nodeRecord) int {
		return cmp.Or(p.neighbours(shard, a)-p.neighbours(shard, b), p.load[a.ID]-p.load[b.ID])
	})
}

func (p *planner) worstMember(shard *shardRecord) uint64 {
	badness := func(member uint64) []int {
		node, rank := p.nodes[nodeOf(member)], 1
		switch {
		case !node.eligible():
			rank = 3
		case node.ID == shard.Host:
			rank = 0
		case !p.alive[node.ID]:
			rank = 2
		}
		return []int{rank, p.neighbours(shard, node), p.load[node.ID]}
	}
	return slices.MaxFunc(shard.Members, func(a, b uint64) int { return slices.Compare(badness(a), badness(b)) })
}

// rebalance moves one replica at a time, and only in a cluster at rest, to a better zone or a less loaded node.
func (p *planner) rebalance() *change {
	shards := p.sortedShards()
	if slices.ContainsFunc(shards, func(shard *shardRecord) bool { return len(shard.Leaving) > 0 || !shard.Ready }) ||
		slices.ContainsFunc(p.members(), func(node *nodeRecord) bool { return node.eligible() && !p.alive[node.ID] }) {
		return nil
	}
	for _, shard := range shards {
		if len(shard.Members) < shardReplicas {
			continue
		}
		member, after := p.worstMember(shard), shard.clone()
		after.drop(member)
		from, to := p.nodes[nodeOf(member)], p.bestNewcomer(after)
		if to == nil {
			continue
		}
		gain := p.neighbours(after, from) - p.neighbours(after, to)
		if gain > 0 || gain == 0 && p.load[from.ID] > p.load[to.ID]+1 {
			after.add(to.ID)
			return &change{shard, after}
		}
	}
	return nil
}

// planCatalog chooses the catalog's voters. Every other node follows it as a learner.
func planCatalog(l *layout, current []uint64, alive map[uint32]bool) (voters, learners []uint64) {
	nodes := l.members()
	merit := func(node *nodeRecord) int {
		switch {
		case !node.staying():
			return 0
		case node.Gone:
			return 1
		case memberOn(node.ID, current) != 0:
			return 4
		case alive[node.ID]:
			return 3
		}
		return 2
	}
	staying, eligible := 0, 0
	for _, node := range nodes {
		if node.staying() {
			staying++
		}
		if node.eligible() {
			eligible++
		}
	}
	seats := min(staying, shardReplicas)
	if eligible >= maxCatalogVoters {
		seats = maxCatalogVoters
	}
	inZone := map[string]int{}
	for len(nodes) > 0 {
		best := slices.MaxFunc(nodes, func(a, b *nodeRecord) int {
			return cmp.Or(min(merit(a), 3)-min(merit(b), 3), inZone[b.Zone]-inZone[a.Zone], merit(a)-merit(b))
		})
		nodes = slices.DeleteFunc(nodes, func(node *nodeRecord) bool { return node == best })
		if len(voters) < seats {
			voters = append(voters, memberOf(best.ID, 0))
			inZone[best.Zone]++
		} else {
			learners = append(learners, memberOf(best.ID, 0))
		}
	}
	return voters, learners
}
