package peers

import (
	"context"
	"fmt"
	"path/filepath"
)

// NATSVersion is the release that Waggle is compared with.
const NATSVersion = "2.15.3"

// StartNATS starts NATS with JetStream, syncing before every acknowledgement.
// Its data goes in a new directory inside dir, or among the temporary files.
func StartNATS(ctx context.Context, dir string) (*Broker, error) {
	bin, err := install("nats-"+NATSVersion, func(dir string) error {
		return runTool(ctx, dir, []string{"GOBIN=" + dir, "CGO_ENABLED=0"}, "go", "install", "github.com/nats-io/nats-server/v2@v"+NATSVersion)
	})
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(1)
	if err != nil {
		return nil, err
	}
	return only(start(ctx, "NATS "+NATSVersion, dir, 1, func(_ int, b *Broker) error {
		b.NATS = loopback(ports[0])
		b.command = []string{filepath.Join(bin, "nats-server"), "--config", "nats.conf"}
		config := fmt.Sprintf("listen: %q\njetstream { store_dir: data, sync_interval: always }\n", b.NATS)
		return writeFiles(b.Dir, map[string]string{"nats.conf": config})
	}))
}
