package cluster

import (
	"sync"
	"time"

	"github.com/wagglemq/waggle/cluster/replica"
	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/store"
)

const (
	// leaseTime is how long a node routes by its copy of the catalog without
	// hearing from the leader. It outlasts an election, and is the longest that
	// a new subscription waits for a node that has just died.
	leaseTime = 3 * time.Second
	// leaseSlack covers clocks that run at different rates.
	leaseSlack   = leaseTime / 8
	leaseRenewal = 500 * time.Millisecond
)

// keeper is the catalog's leader: it orders changes and grants leases.
type keeper struct {
	shard *replica.Shard
	group *replica.Group
	since time.Time

	mu       sync.Mutex
	sections engine.Sections // with the changes that are not committed yet
	granted  map[uint32]time.Time
}

type putRequest struct {
	Section, Name string
	Old, New      []byte // nil for none
}

type putResult struct {
	Current []byte
	Index   uint64
	// Leases says how long each node may go on without Index.
	Leases map[uint32]time.Duration
}

type leaseGrant struct {
	Index   uint64
	Removed bool
}

var errNotKeeper = engine.Errorf(engine.Unavailable, "this node does not lead the catalog")

func (n *Node) newKeeper(shard *replica.Shard, group *replica.Group) (*keeper, error) {
	sections, err := engine.ReadRecords(shard)
	if err != nil {
		return nil, err
	}
	if sections[sectionCluster] == nil {
		// The founder brings what it knew as a single broker.
		if sections, err = engine.ReadRecords(n.options.Disk.Space(n.options.Shard)); err != nil {
			return nil, err
		}
		sections.Set(sectionCluster, "", encode(clusterRecord{Expect: n.options.Expect}))
		b := store.NewBatch()
		for section, records := range sections {
			for name, value := range records {
				b.Set(engine.RecordKey(section, name), value)
			}
		}
		err = store.Await(shard, shard.Commit(b))
	}
	return &keeper{shard: shard, group: group, since: time.Now(), sections: sections, granted: map[uint32]time.Time{}}, err
}

func (n *Node) keeper() *keeper {
	if h := n.host(catalogGroup); h != nil {
		if run := h.run.Load(); run != nil && run.shard.Err() == nil && h.group.Leased() {
			return run.keeper
		}
	}
	return nil
}

// catalogLeader returns this node itself if it knows no leader, which then refuses.
func (n *Node) catalogLeader() uint32 {
	if h := n.host(catalogGroup); h != nil && h.group.State().Leader != 0 {
		return nodeOf(h.group.State().Leader)
	}
	return n.id
}

func (n *Node) put(request putRequest) (result putResult, _ error) {
	k := n.keeper()
	if k == nil {
		return result, errNotKeeper
	}
	k.mu.Lock()
	b, key := store.NewBatch(), engine.RecordKey(request.Section, request.Name)
	if result.Current = k.sections[request.Section][request.Name]; sameValue(result.Current, request.Old) && !sameValue(request.Old, request.New) {
		if result.Current = request.New; request.New == nil {
			b.Delete(key, 0)
		} else {
			b.Set(key, request.New)
		}
		k.sections.Set(request.Section, request.Name, request.New)
	}
	ticket := k.shard.Commit(b)
	k.mu.Unlock()
	if err := store.Await(k.shard, ticket); err != nil {
		return result, errNotKeeper
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	result.Index, result.Leases = k.group.Applied(), map[uint32]time.Duration{}
	for _, record := range n.catalog.layout.Load().members() {
		// An earlier leader may have granted anyone a lease just before this one began.
		granted, known := k.granted[record.ID]
		if !known {
			granted = k.since
		}
		if remaining := leaseTime + leaseSlack - time.Since(granted); remaining > 0 {
			result.Leases[record.ID] = remaining
		}
	}
	return result, nil
}

func (n *Node) grantLease(node uint32) (leaseGrant, error) {
	k, record := n.keeper(), n.catalog.layout.Load().nodes[node]
	if record.removed() { // that is final, so any node may say it
		return leaseGrant{Removed: true}, nil
	} else if k == nil || record == nil {
		return leaseGrant{}, errNotKeeper
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.granted[node] = time.Now()
	return leaseGrant{Index: k.group.Applied()}, nil
}

// renewLease reports whether it got one.
func (n *Node) renewLease() bool {
	askedAt := time.Since(n.epoch)
	grant, err := leaseMethod.call(n.ctx, n, n.catalogLeader(), true, defaultCallTimeout/2)
	if err != nil {
		return false
	} else if grant.Removed {
		n.retire()
		return false
	}
	current, _ := n.catalog.awaitBriefly(grant.Index)
	if lapsed := !n.Leased(); current {
		if lapsed {
			n.listeningSince.Store(int64(time.Since(n.epoch)))
		}
		if n.leaseUntil.Store(int64(askedAt + leaseTime*n.options.Tick/replica.Tick)); lapsed {
			n.changed.ring()
		}
	}
	return current
}
