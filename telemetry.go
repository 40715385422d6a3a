package waggle

import (
	"context"
	"sync"
	"time"

	"github.com/wagglemq/waggle/internal/telemetry"
	"github.com/wagglemq/waggle/internal/version"
)

// lastExportTime is how long a stop waits for a collector.
const lastExportTime = 2 * time.Second

func (b *Broker) startTelemetry() (err error) {
	b.telemetry, err = telemetry.New(telemetry.Options{
		Node:         b.node,
		Version:      version.String(),
		Destinations: b.config.Current().Metrics.Destinations,
		Log:          b.log,
	})
	if err != nil {
		return err
	}
	b.stopTelemetry = sync.OnceValue(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), lastExportTime)
		defer cancel()
		if err := b.telemetry.Close(ctx); err != nil {
			b.log.Warn("the last telemetry was not exported", "error", err)
		}
		return nil
	})
	b.onClose(b.stopTelemetry)
	return nil
}

// observe points the metrics at the engine, and has their last export come before it closes.
func (b *Broker) observe() error {
	b.telemetry.Observe(telemetry.Sources{
		Engine:      b.measuredEngine,
		Cluster:     b.clusterMetrics(),
		Disk:        b.disk,
		Bridges:     b.bridgeMetrics,
		MemoryLimit: int64(b.config.Current().MemoryLimit),
	})
	b.onClose(b.stopTelemetry)
	return nil
}
