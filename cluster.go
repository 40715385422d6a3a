package waggle

import (
	"context"
	"io"
	"net"
	"net/url"
	"strconv"
	"time"

	"github.com/wagglemq/waggle/admin"
	"github.com/wagglemq/waggle/amqp"
	"github.com/wagglemq/waggle/cluster"
	"github.com/wagglemq/waggle/cluster/gossip"
	"github.com/wagglemq/waggle/cluster/status"
	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/internal/telemetry"
	"github.com/wagglemq/waggle/store/pebbledb"
)

// engineWait is how long a new client waits for a node that is starting or catching up.
const engineWait = 5 * time.Second

func (b *Broker) startCluster() (err error) {
	c := b.config.Current().Cluster
	if c.Expect == 0 && len(c.Join) == 0 {
		c.Expect = 1
	}
	network := gossip.Options{Address: c.Address, Advertise: c.Advertise, Join: c.Join, Secret: c.Secret.Reveal(), Log: b.log}
	b.cluster, err = cluster.Start(cluster.Options{
		Name: b.node, Zone: c.Zone, Expect: c.Expect, ReplaceAfter: c.ReplaceAfter,
		Disk: b.db, Shard: b.db.Shard().ID(), Replicated: b.db.MarkReplicated, Connect: network.Connect,
		Open: b.openEngine, Closed: b.config.Forget, Serve: b.serveWith, Describe: b.describeNode, Log: b.log,
	})
	if err != nil {
		return err
	}
	b.onClose(func() error { b.cluster.Close(); return nil })
	b.engine = func() (*engine.Engine, error) { return b.awaitEngine(0) }
	return nil
}

func (b *Broker) awaitEngine(wait time.Duration) (*engine.Engine, error) {
	ctx, cancel := context.WithTimeout(b.stopped, wait)
	defer cancel()
	return b.cluster.Engine(ctx)
}

func (b *Broker) clientEngine() (*engine.Engine, error) {
	if b.cluster == nil {
		return b.engine()
	}
	return b.awaitEngine(engineWait)
}

// advertise tells the cluster where clients reach this node. As the last step
// of a start it is the first of a stop, and hands over while clients can still
// be told where to go.
func (b *Broker) advertise() error {
	if b.cluster == nil {
		return nil
	}
	c, urls := b.config.Current().Cluster, b.clientURLs()
	for i, text := range urls {
		u, _ := url.Parse(text)
		if i == 0 && c.AdvertiseClient != "" {
			u.Host = c.AdvertiseClient
			urls = []string{u.String()}
			break
		} else if net.ParseIP(u.Hostname()).IsUnspecified() {
			u.Host = net.JoinHostPort(b.cluster.Host(), u.Port())
			urls[i] = u.String()
		}
	}
	b.advertised.Store(&urls)
	b.onClose(func() error { b.cluster.HandOver(); return nil })
	return nil
}

func (b *Broker) describeNode() (clientURLs []string, settings string) {
	if urls := b.advertised.Load(); urls != nil {
		clientURLs = *urls
	}
	return clientURLs, b.config.Current().SharedDigest()
}

func (b *Broker) failover() func() []amqp.Server {
	if b.cluster == nil {
		return nil
	}
	return func() (servers []amqp.Server) {
		for _, text := range b.cluster.ClientURLs() {
			if u, err := url.Parse(text); err == nil {
				port, _ := strconv.Atoi(u.Port())
				servers = append(servers, amqp.Server{Host: u.Hostname(), Port: port, TLS: u.Scheme == "amqps"})
			}
		}
		return servers
	}
}

func (b *Broker) backUp(ctx context.Context, w io.Writer) error {
	if b.cluster == nil {
		return b.db.Backup(w)
	}
	backup := pebbledb.NewBackupWriter(w)
	if err := b.cluster.Backup(ctx, backup.Add); err != nil {
		return err
	}
	return backup.Close()
}

func (b *Broker) clusterAPI() admin.Cluster {
	if b.cluster == nil {
		return nil
	}
	return guardedCluster{b.cluster, b}
}

// guardedCluster refuses changes until the node has read the cluster's users,
// and would take anyone for an administrator.
type guardedCluster struct {
	*cluster.Node
	broker *Broker
}

func (g guardedCluster) check() error {
	if !g.broker.usersKnown.Load() && len(g.broker.config.Current().Users) == 0 {
		return engine.Errorf(engine.Unavailable, "this node has not served yet, so it cannot check your rights; ask another node")
	}
	return nil
}

func (g guardedCluster) Drain(ctx context.Context, node, to string) (status.Drain, error) {
	if err := g.check(); err != nil {
		return status.Drain{}, err
	}
	return g.Node.Drain(ctx, node, to)
}

func (g guardedCluster) Remove(ctx context.Context, node string) error {
	if err := g.check(); err != nil {
		return err
	}
	return g.Node.Remove(ctx, node)
}

func (b *Broker) clusterMetrics() func() status.Cluster {
	if b.cluster == nil {
		return nil
	}
	return b.cluster.LocalStatus
}

func (b *Broker) measuredEngine() (telemetry.Engine, error) {
	own, err := b.engine()
	if b.cluster == nil || err != nil {
		return own, err
	}
	return ledShards{own, b.cluster.Engines()}, nil
}

// ledShards counts the queues of every shard that the node leads, so that a sum over nodes misses none.
type ledShards struct {
	*engine.Engine
	all []*engine.Engine
}

func (l ledShards) LocalQueues() []engine.QueueInfo {
	var parts [][]engine.QueueInfo
	for _, e := range l.all {
		parts = append(parts, e.LocalQueues())
	}
	return engine.MergeQueues(parts)
}
