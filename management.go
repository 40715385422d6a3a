package waggle

import (
	"net/http"
	"slices"

	"github.com/wagglemq/waggle/admin"
	"github.com/wagglemq/waggle/admin/console"
)

// newManagement builds all that the HTTP port serves besides /ws.
func (b *Broker) newManagement() (handler http.Handler, stop func()) {
	var server *admin.Server
	server = admin.New(admin.Options{
		Engine:     b.engine,
		Auth:       b.auth,
		Config:     b.config,
		Node:       b.node,
		ClientURLs: b.clientURLs(),
		Disk:       b.disk,
		Backup:     b.backUp,
		Cluster:    b.clusterAPI(),
		Bridges:    b.bridges.Bridges,
		Routes:     b.gatewayRoutes(func() *admin.Server { return server }),
		Metrics:    b.telemetry,
		Console:    console.Handler(),
		Log:        b.log,
	})
	return server, server.Close
}

func (b *Broker) disk() (usedBytes, freeBytes int64) {
	stats := b.db.Stats()
	return stats.DiskBytes, stats.FreeBytes
}

// clientURLs lists the acceptors that serve AMQP.
func (b *Broker) clientURLs() (urls []string) {
	for _, l := range b.listeners {
		switch {
		case !slices.Contains(l.Protocols, "amqp"):
		case l.TLS:
			urls = append(urls, "amqps://"+l.Address)
		default:
			urls = append(urls, "amqp://"+l.Address)
		}
	}
	return urls
}
