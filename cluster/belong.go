package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/store"
)

// identity is who a data directory is. An empty one is a new node, whatever its name.
type identity struct {
	Node    uint32 `json:"node"`
	Cluster uint64 `json:"cluster,omitempty"`
	Founder bool   `json:"founder,omitempty"`
	HasData bool   `json:"has_data,omitempty"`
	Removed bool   `json:"removed,omitempty"`
	// Replicas has the member id of each shard replica on the disk.
	Replicas map[uint64]uint64 `json:"replicas,omitempty"`
}

var identityKey = []byte("Cidentity")

func readIdentity(disk store.Disk) (identity, error) {
	encoded, err := disk.Space(0).Get(identityKey)
	if encoded == nil || err != nil {
		return identity{}, err
	}
	return decode[identity](encoded)
}

// CheckSingle refuses a cluster member's data for use by a single broker, which would serve a stale part of it.
func CheckSingle(disk store.Disk) error {
	who, err := readIdentity(disk)
	if err == nil && who.Cluster != 0 {
		return errors.New("the data directory belongs to a cluster node: start it with its --cluster settings; " +
			"if the cluster has lost its majority for good, " + recoverHint)
	}
	return err
}

func (n *Node) loadIdentity() (err error) {
	if n.identity, err = readIdentity(n.options.Disk); err != nil {
		return err
	} else if n.identity.Removed {
		return errRemoved
	} else if n.identity.Cluster != 0 {
		return nil
	}
	hasData, err := engine.HoldsData(n.options.Disk.Space(n.options.Shard))
	if err != nil {
		return err
	}
	return n.changeIdentity(func(who *identity) {
		who.Node, who.HasData = cmp.Or(who.Node, 1+rand.Uint32N(1<<32-1)), hasData
	})
}

func (n *Node) changeIdentity(change func(*identity)) error {
	own, b := n.options.Disk.Space(0), store.NewBatch()
	n.mu.Lock()
	change(&n.identity)
	b.Set(identityKey, encode(n.identity))
	ticket := own.Commit(b)
	n.mu.Unlock()
	return store.Await(own, ticket)
}

func (n *Node) who() identity {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.identity
}

// belong finds or founds the cluster, and then keeps the node's record and lease current.
func (n *Node) belong() {
	for n.who().Cluster == 0 {
		if err := n.findCluster(); err != nil {
			n.setTrouble(err)
			if !n.sleep(formingRetry) {
				return
			}
		}
	}
	n.listeningSince.Store(int64(time.Since(n.epoch)))
	n.setTrouble(nil)
	n.network.SetCluster(n.who().Cluster)
	n.changed.ring()
	for wait := retryWait; n.sleep(wait) && !n.removed.Load(); {
		if wait = retryWait; n.renewLease() {
			wait = leaseRenewal
		} else if n.catalog.layout.Load().nodes[n.id].removed() {
			n.retire()
		} else if !n.Leased() {
			n.askWhetherRemoved()
		}
		if mine, known := n.describe(), n.catalog.layout.Load().nodes[n.id]; known == nil && n.who().Founder || known != nil && !known.describes(mine) {
			_, _ = n.admit(n.id, mine)
		}
	}
}

// askWhetherRemoved is for a node that was removed while it was away: no leader calls on it any more.
func (n *Node) askWhetherRemoved() {
	members := slices.DeleteFunc(n.network.Members(), func(m Member) bool { return !m.Alive || m.ID == n.id || m.Cluster != n.clusterID.Load() })
	if len(members) > 0 {
		if grant, _ := leaseMethod.call(n.ctx, n, members[rand.IntN(len(members))].ID, true, retryWait); grant.Removed {
			n.retire()
		}
	}
}

func (n *Node) setTrouble(trouble error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if trouble != nil && (n.trouble == nil || n.trouble.Error() != trouble.Error()) {
		n.log.Warn("not serving yet", "reason", trouble)
	}
	n.trouble = trouble
}

func (n *Node) retire() {
	if !n.removed.Swap(true) {
		n.leaseUntil.Store(0)
		n.log.Warn(errRemoved.Error())
		_ = n.changeIdentity(func(who *identity) { who.Removed = true })
		n.changed.ring()
	}
}

func (n *Node) describe() nodeRecord {
	record := nodeRecord{ID: n.id, Name: n.options.Name, Zone: n.options.Zone, Shard: n.options.Shard, HasData: n.who().HasData}
	record.ClientURLs, record.Settings = n.options.Describe()
	record.Address = n.address()
	return record
}

func (n *Node) address() string {
	for _, member := range n.network.Members() {
		if member.ID == n.id {
			return member.Address
		}
	}
	return ""
}

// Host returns the address, without a port, at which other nodes reach this one.
func (n *Node) Host() string {
	host, _, _ := net.SplitHostPort(n.address())
	return host
}

func (r *nodeRecord) describes(other nodeRecord) bool {
	return r.Name == other.Name && r.Zone == other.Zone && r.Address == other.Address && r.Settings == other.Settings &&
		slices.Equal(r.ClientURLs, other.ClientURLs)
}

func (n *Node) findCluster() error {
	members := slices.DeleteFunc(n.network.Members(), func(m Member) bool { return !m.Alive })
	belonging := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return m.Cluster == 0 })
	if len(belonging) > 0 {
		return n.join(belonging[rand.IntN(len(belonging))])
	}
	expect := n.options.Expect
	if expect == 0 || len(members) < expect {
		if err := n.network.Trouble(); err != nil {
			return err
		} else if expect == 0 {
			return errors.New("no cluster has answered at the --join addresses; start it, or pass --expect N to found one")
		}
		return fmt.Errorf("waiting to found the cluster: %d of %d expected nodes have met; start the others with --join", len(members), expect)
	}
	return n.found(members)
}

func (n *Node) join(sponsor Member) error {
	if n.who().HasData {
		return errors.New("this node has been a single broker, so it can found a cluster but not join one; " +
			"start it with an empty --data, and bring its messages over with `waggle import messages`")
	}
	n.clusterID.Store(sponsor.Cluster)
	if _, err := registerMethod.call(n.ctx, n, sponsor.ID, n.describe(), 2*defaultCallTimeout); err != nil {
		n.clusterID.Store(0)
		if code := engine.CodeOf(err); code == engine.InUse || code == engine.Invalid {
			return err
		}
		return errors.New("waiting for the cluster to admit this node; a majority of its nodes must be running")
	}
	n.log.Info("joined the cluster", "cluster", recordName(sponsor.Cluster))
	return n.changeIdentity(func(who *identity) { who.Cluster = sponsor.Cluster })
}

// promise keeps a node from helping two founders at once.
type promise struct {
	founder uint32
	until   time.Time
}

type invitation struct{ Founder uint32 }

const promiseTime = 5 * time.Second

func (n *Node) invited(from invitation) (bool, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.clusterID.Load() != 0 || n.promise.founder != from.Founder && time.Now().Before(n.promise.until) {
		return false, nil
	}
	n.promise = promise{from.Founder, time.Now().Add(promiseTime)}
	return true, nil
}

// found starts a cluster if this node is the first of those that have met, and enough of them agree.
func (n *Node) found(members []Member) error {
	var ids []uint32
	var first *Member
	for i, m := range members {
		if ids = append(ids, m.ID); m.HasData && first != nil && first.HasData {
			return fmt.Errorf("nodes %s and %s have both been single brokers, and only one can found the cluster; "+
				"start the other with an empty --data", min(m.Name, first.Name), max(m.Name, first.Name))
		} else if m.HasData || m.Founding && (first == nil || !first.HasData && m.ID < first.ID) {
			first = &members[i]
		}
	}
	waiting := errors.New("the expected nodes have met, and are founding the cluster")
	if first == nil || first.ID != n.id {
		return waiting
	}
	agreed, answers := 0, inviteMethod.callEach(n.ctx, n, ids, invitation{n.id})
	for _, yes := range answers {
		if yes {
			agreed++
		}
	}
	if agreed < n.options.Expect || !answers[n.id] {
		return waiting
	}
	cluster := rand.Uint64() | 1<<63
	n.clusterID.Store(cluster)
	n.log.Info("founded the cluster", "cluster", recordName(cluster), "nodes", len(members))
	return n.changeIdentity(func(who *identity) { who.Cluster, who.Founder = cluster, true })
}
