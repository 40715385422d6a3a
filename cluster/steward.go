package cluster

import (
	"maps"
	"slices"
	"time"

	"github.com/wagglemq/waggle/cluster/replica"
	"github.com/wagglemq/waggle/store"
)

// steward keeps the replicas on this node as the catalog has them. It waits for no other node.
func (n *Node) steward() {
	var lastBeat time.Time
	var known *layout
	var marked, wasLeased bool
	for ok := true; ok; ok = pause(n.ctx, beatInterval, n.changed) {
		if n.who().Cluster == 0 {
			continue
		}
		l := n.catalog.layout.Load()
		if err := n.keepReplicas(l); err != nil {
			n.options.Disk.Space(0).Fail(err)
			return
		}
		if l != known {
			known = l
			var addresses []string
			for _, record := range l.members() {
				addresses = append(addresses, record.Address)
			}
			n.network.Remember(addresses)
		}
		replicated := len(l.shards) > 0
		for _, h := range n.allHosts() {
			h.changed.ring()
			replicated = replicated && len(h.group.State().Voters) >= shardReplicas
		}
		if replicated && !marked && n.options.Replicated != nil {
			marked = n.options.Replicated() == nil
		}
		if leased := n.Leased(); time.Since(lastBeat) >= beatInterval*9/10 || leased != wasLeased {
			lastBeat, wasLeased = time.Now(), leased
			n.sendBeats()
			n.backups.expire()
		}
	}
}

func (n *Node) keepReplicas(l *layout) error {
	if n.removed.Load() {
		for _, h := range n.allHosts() {
			h.close()
		}
		return nil
	}
	if n.host(catalogGroup) == nil {
		return n.startHost(catalogGroup, memberOf(n.id, 0), n.who().Founder)
	}
	n.mu.Lock()
	stored := maps.Clone(n.identity.Replicas)
	n.mu.Unlock()
	// After a crash the catalog may be older than the replicas, so nothing is
	// deleted, and nothing replaced, without a lease.
	for shard, member := range stored {
		if record := l.shards[shard]; n.Leased() && l == n.catalog.layout.Load() && (record == nil || record.replicaOn(n.id) != member) {
			if err := n.dropReplica(shard); err != nil {
				return err
			}
			delete(stored, shard)
		}
	}
	for shard, record := range l.shards {
		if member := record.replicaOn(n.id); member != 0 && stored[shard] == 0 && n.Leased() {
			if stored == nil {
				stored = map[uint64]uint64{}
			}
			stored[shard] = member
			if member != record.Founder {
				replica.Erase(n.options.Disk, shard)
			}
			if err := n.changeIdentity(func(who *identity) { who.Replicas = maps.Clone(stored) }); err != nil {
				return err
			}
		}
	}
	for _, shard := range slices.Sorted(maps.Keys(stored)) {
		if record := l.shards[shard]; n.host(shard) == nil && record != nil && record.replicaOn(n.id) == stored[shard] {
			if err := n.startHost(shard, stored[shard], stored[shard] == record.Founder); err != nil {
				return err
			}
		}
	}
	return nil
}

func (n *Node) dropReplica(shard uint64) error {
	if h := n.host(shard); h != nil {
		h.close()
	}
	if err := store.Await(n.options.Disk.Space(0), replica.Erase(n.options.Disk, shard)); err != nil {
		return err
	}
	return n.changeIdentity(func(who *identity) {
		who.Replicas = maps.Clone(who.Replicas)
		delete(who.Replicas, shard)
	})
}
