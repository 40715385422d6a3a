package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// The catalog's sections about the cluster itself. Records are JSON.
const (
	sectionPrefix  = "cluster."
	sectionCluster = sectionPrefix + "self"
	sectionNodes   = sectionPrefix + "nodes"
	sectionShards  = sectionPrefix + "shards"
)

// catalogGroup is the catalog's group id. Shard ids have their top bit set.
const catalogGroup = 1

const (
	shardReplicas    = 3
	maxCatalogVoters = 5
)

// A member id is a node's id and, below it, a number that its shard never gives
// twice. So a replica that was deleted is never mistaken for a later one.
func memberOf(node, incarnation uint32) uint64 { return uint64(node)<<32 | uint64(incarnation) }
func nodeOf(member uint64) uint32              { return uint32(member >> 32) }

func recordName[ID uint32 | uint64](id ID) string { return fmt.Sprintf("%x", id) }

type clusterRecord struct {
	Expect int `json:"expect"`
}

type nodeRecord struct {
	ID         uint32   `json:"id"`
	Name       string   `json:"name"`
	Zone       string   `json:"zone,omitempty"`
	Address    string   `json:"address"`
	ClientURLs []string `json:"client_urls,omitempty"`
	Settings   string   `json:"settings,omitempty"`
	// Shard is the id that a shard founded for it gets. With HasData it takes no other.
	Shard   uint64 `json:"shard"`
	HasData bool   `json:"has_data,omitempty"`

	// Gone is set while it has been dead for longer than the time to replace it.
	Gone     bool   `json:"gone,omitempty"`
	Draining bool   `json:"draining,omitempty"`
	DrainTo  uint32 `json:"drain_to,omitempty"`
	// Removed is final: the id never serves again.
	Removed bool `json:"removed,omitempty"`
}

func (r *nodeRecord) removed() bool  { return r != nil && r.Removed }
func (r *nodeRecord) staying() bool  { return r != nil && !r.Removed && !r.Draining }
func (r *nodeRecord) eligible() bool { return r.staying() && !r.Gone }

type shardRecord struct {
	ID uint64 `json:"id"`
	// Host should lead it, and if Owned, uses it for its clients.
	Host  uint32 `json:"host"`
	Owned bool   `json:"owned,omitempty"`
	// Members are the replicas it should have. Leaving ones may still be in its
	// group; its leader strikes them out, and only then does their node delete them.
	Members []uint64 `json:"members"`
	Leaving []uint64 `json:"leaving,omitempty"`
	// Joining are the members that its leader has not reported as voters yet.
	Joining []uint64 `json:"joining,omitempty"`
	Founder uint64   `json:"founder"`
	Issued  uint32   `json:"issued"` // the latest incarnation
	// Ready is set once it has had enough voters to take sends.
	Ready bool `json:"ready,omitempty"`
	// Heavy is set while it holds too much for a new node to take it over at once.
	Heavy bool `json:"heavy,omitempty"`
}

func (r *shardRecord) clone() *shardRecord {
	copied := *r
	copied.Members, copied.Leaving, copied.Joining = slices.Clone(r.Members), slices.Clone(r.Leaving), slices.Clone(r.Joining)
	return &copied
}

func (r *shardRecord) moving() bool { return len(r.Leaving)+len(r.Joining) > 0 }

func memberOn(node uint32, members []uint64) uint64 {
	if i := slices.IndexFunc(members, func(member uint64) bool { return nodeOf(member) == node }); i >= 0 {
		return members[i]
	}
	return 0
}

func without(members, others []uint64) []uint64 {
	return slices.DeleteFunc(slices.Clone(members), func(member uint64) bool { return slices.Contains(others, member) })
}

// replicaOn returns the member that a node runs for this shard, or 0.
func (r *shardRecord) replicaOn(node uint32) uint64 {
	return cmp.Or(memberOn(node, r.Members), memberOn(node, r.Leaving))
}

// layout is the cluster as of one catalog index. It is never changed.
type layout struct {
	cluster clusterRecord
	nodes   map[uint32]*nodeRecord
	shards  map[uint64]*shardRecord
}

// members returns the nodes that have not been removed, by name.
func (l *layout) members() []*nodeRecord {
	nodes := slices.DeleteFunc(slices.Collect(maps.Values(l.nodes)), func(r *nodeRecord) bool { return r.Removed })
	slices.SortFunc(nodes, func(a, b *nodeRecord) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return nodes
}

func (l *layout) sortedShards() []*shardRecord {
	return slices.SortedFunc(maps.Values(l.shards), func(a, b *shardRecord) int { return cmp.Compare(a.ID, b.ID) })
}

// shardOf returns the one that a node's clients use, or nil.
func (l *layout) shardOf(node uint32) *shardRecord {
	for _, shard := range l.shards {
		if shard.Owned && shard.Host == node {
			return shard
		}
	}
	return nil
}

// lost reports whether a replica will never answer again.
func (l *layout) lost(member uint64) bool { return l.nodes[nodeOf(member)].removed() }

func (l *layout) nodeName(id uint32) string {
	if record := l.nodes[id]; record != nil {
		return record.Name
	}
	return ""
}

func (l *layout) named(name string) *nodeRecord {
	for _, record := range l.members() {
		if record.Name == name {
			return record
		}
	}
	return nil
}

// votersNeeded is how many voters a new shard must have before it takes sends.
func (l *layout) votersNeeded() int {
	nodes := 0
	for _, record := range l.nodes {
		if record.eligible() {
			nodes++
		}
	}
	if !slices.ContainsFunc(l.sortedShards(), func(r *shardRecord) bool { return r.Ready }) {
		nodes = max(nodes, l.cluster.Expect)
	}
	return min(nodes, shardReplicas)
}
