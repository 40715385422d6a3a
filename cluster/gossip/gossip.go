// Package gossip is a cluster's real network: serf finds the nodes and suspects
// failures, and the transport carries their traffic on the next port.
package gossip

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/serf/serf"

	"github.com/wagglemq/waggle/cluster"
	"github.com/wagglemq/waggle/cluster/transport"
)

// Options say where a node listens and whom it calls.
type Options struct {
	Address, Advertise string
	Join               []string
	Secret             string
	Log                *slog.Logger
}

// The tags that a node gossips.
const (
	tagID       = "id"
	tagName     = "name"
	tagCluster  = "cluster"
	tagFounding = "founding"
	tagHasData  = "data"
)

const (
	firstJoinWait = 100 * time.Millisecond
	maxJoinWait   = 2 * time.Second
)

type network struct {
	*transport.Network
	options Options
	serf    *serf.Serf
	stop    context.CancelFunc
	joining sync.WaitGroup

	mu         sync.Mutex
	tags       map[string]string
	remembered []string
	trouble    error
	foreign    error
}

// Connect starts both listeners.
func (o Options) Connect(self cluster.Member, receive func(from uint32, message []byte)) (cluster.Network, error) {
	bind, err := net.ResolveTCPAddr("tcp", o.Address)
	if err != nil {
		return nil, fmt.Errorf("--cluster %s: %w", o.Address, err)
	} else if bind.Port == 0 {
		return nil, fmt.Errorf("--cluster %s needs a fixed port, which the other nodes can be told", o.Address)
	}
	keys, err := transport.DeriveKeys(o.Secret)
	if err != nil {
		return nil, err
	}
	n := &network{options: o, tags: map[string]string{tagID: fmt.Sprintf("%x", self.ID), tagName: self.Name}}
	for tag, set := range map[string]bool{tagFounding: self.Founding, tagHasData: self.HasData} {
		if set {
			n.tags[tag] = "1"
		}
	}
	n.tags[tagCluster] = fmt.Sprintf("%x", self.Cluster)
	config, err := n.serfConfig(bind, keys)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", nextPort(bind.String()))
	if err != nil {
		return nil, fmt.Errorf("cannot listen for node traffic, on the port after --cluster: %w; choose another address", err)
	}
	if n.serf, err = serf.Create(config); err != nil {
		_ = listener.Close()
		return nil, fmt.Errorf("cannot gossip on --cluster %s: %w; choose another address, or set --advertise", o.Address, err)
	}
	n.Network = transport.Start(transport.Options{Listener: listener, Keys: keys, Self: self.ID, Locate: n.locate, Receive: receive, Log: o.Log})
	ctx, stop := context.WithCancel(context.Background())
	n.stop = stop
	n.joining.Go(func() { n.keepJoining(ctx) })
	return n, nil
}

func (n *network) serfConfig(bind *net.TCPAddr, keys transport.Keys) (*serf.Config, error) {
	config := serf.DefaultConfig()
	// A node that returns with an empty disk is another member under the same name.
	config.NodeName, config.Tags = n.tags[tagName]+"/"+n.tags[tagID], maps.Clone(n.tags)
	config.LogOutput, config.Merge = io.Discard, n
	config.DisableCoordinates, config.ReconnectInterval = true, maxJoinWait
	config.BroadcastTimeout = 200 * time.Millisecond
	// Until its old address is given up for dead, a restarted node conflicts with itself.
	config.EnableNameConflictResolution, config.MemberlistConfig.PushPullInterval = false, maxJoinWait
	members := config.MemberlistConfig
	members.LogOutput, members.SecretKey = io.Discard, keys.Gossip
	members.BindPort, members.AdvertisePort = bind.Port, bind.Port
	if bind.IP != nil {
		members.BindAddr = bind.IP.String()
	}
	members.TCPTimeout, members.GossipInterval, members.ProbeInterval, members.ProbeTimeout = 2*time.Second, 100*time.Millisecond, time.Second, 500*time.Millisecond
	members.DeadNodeReclaimTime = time.Millisecond // a restarted node may have a new address
	if advertise := n.options.Advertise; advertise != "" {
		address, err := net.ResolveTCPAddr("tcp", advertise)
		if err != nil {
			return nil, fmt.Errorf("--advertise %s: %w", advertise, err)
		}
		members.AdvertiseAddr, members.AdvertisePort = address.IP.String(), address.Port
	}
	return config, nil
}

func nextPort(address string) string {
	host, port, _ := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port)
	return net.JoinHostPort(host, strconv.Itoa(number+1))
}

func describe(m *serf.Member) cluster.Member {
	id, _ := strconv.ParseUint(m.Tags[tagID], 16, 32)
	clusterID, _ := strconv.ParseUint(m.Tags[tagCluster], 16, 64)
	return cluster.Member{
		ID: uint32(id), Name: m.Tags[tagName], Cluster: clusterID, Founding: m.Tags[tagFounding] != "", HasData: m.Tags[tagHasData] != "",
		Alive: m.Status == serf.StatusAlive, Address: net.JoinHostPort(m.Addr.String(), strconv.Itoa(int(m.Port))),
	}
}

func (n *network) Members() (members []cluster.Member) {
	for _, m := range n.serf.Members() {
		members = append(members, describe(&m))
	}
	return members
}

func (n *network) locate(node uint32) string {
	for _, member := range n.Members() {
		if member.ID == node {
			return nextPort(member.Address)
		}
	}
	return ""
}

func (n *network) SetCluster(id uint64) {
	n.mu.Lock()
	known := n.tags[tagCluster]
	n.tags[tagCluster] = fmt.Sprintf("%x", id)
	tags := maps.Clone(n.tags)
	n.mu.Unlock()
	if known != tags[tagCluster] {
		n.joining.Go(func() { _ = n.serf.SetTags(tags) }) // it waits for the broadcast, and gossip repeats it anyway
	}
}

// NotifyMerge implements [serf.MergeDelegate]: it keeps two clusters from becoming one.
// Serf gives no status here to a member that is alive.
func (n *network) NotifyMerge(members []*serf.Member) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, m := range members {
		if ours, theirs := n.tags[tagCluster], m.Tags[tagCluster]; ours != "0" && theirs != "0" && ours != theirs && m.Status != serf.StatusLeft {
			err := fmt.Errorf("node %s belongs to another cluster (%s, not %s); correct --join, or start one of the two with an empty --data",
				m.Tags[tagName], theirs, ours)
			if n.foreign == nil || n.foreign.Error() != err.Error() {
				n.options.Log.Error("refusing a foreign cluster", "reason", err)
			}
			n.foreign = err
			return err
		}
	}
	return nil
}

func (n *network) Remember(addresses []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.remembered = addresses
}

func (n *network) Trouble() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return cmp.Or(n.trouble, n.foreign)
}

// keepJoining calls every address at which no live member is known. Names are
// resolved each time, as one may stand for all the nodes.
func (n *network) keepJoining(ctx context.Context) {
	for wait := firstJoinWait; ; wait = min(wait*5/4, maxJoinWait) {
		var joining sync.WaitGroup
		for _, address := range n.missing(ctx) {
			joining.Go(func() { n.join(address) })
		}
		joining.Wait()
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

func (n *network) missing(ctx context.Context) []string {
	n.mu.Lock()
	addresses := slices.Clone(n.remembered)
	n.mu.Unlock()
	for _, address := range n.options.Join {
		host, port, _ := net.SplitHostPort(address)
		hosts, _ := net.DefaultResolver.LookupHost(ctx, host)
		for _, ip := range hosts {
			addresses = append(addresses, net.JoinHostPort(ip, port))
		}
	}
	members := n.Members()
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(addresses))), func(address string) bool {
		return slices.ContainsFunc(members, func(m cluster.Member) bool { return m.Alive && m.Address == address })
	})
}

func (n *network) join(address string) {
	if _, err := n.serf.Join([]string{address}, true); err == nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.trouble = nil
		return
	}
	// Gossip cannot tell a wrong secret from noise, but the handshake can.
	err := n.Probe(nextPort(address))
	if !errors.Is(err, transport.ErrWrongSecret) && !errors.Is(err, transport.ErrVersion) {
		return
	}
	err = fmt.Errorf("cannot join the node at %s: %w", address, err)
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.trouble == nil {
		n.options.Log.Error("refused by a node", "reason", err)
		n.trouble = err
	}
}

// Close does not leave the cluster: a stopped node is expected back.
func (n *network) Close() {
	n.stop()
	_ = n.serf.Shutdown()
	n.Network.Close()
	n.joining.Wait()
}
