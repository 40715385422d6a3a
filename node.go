package waggle

import (
	"fmt"

	"github.com/wagglemq/waggle/cluster"
	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/store"
	"github.com/wagglemq/waggle/store/pebbledb"
)

// startEngine opens the store and sets b.engine.
func (b *Broker) startEngine() (err error) {
	c := b.config.Current()
	b.db, err = pebbledb.Open(pebbledb.Options{
		Dir:          string(c.Data),
		Memory:       c.Storage == "memory",
		MemoryBytes:  int64(c.MemoryLimit),
		MinFreeBytes: int64(c.MinFreeDisk),
		Replicated:   c.Cluster.Address != "",
		Log:          b.log,
		OnSync:       b.telemetry.RecordSync,
	})
	if err != nil {
		return err
	}
	b.onClose(b.db.Close)
	b.stopOnFailure(b.db.Shard())
	err = b.db.Absorb(func(into store.Shard, others []store.Shard) error {
		b.log.Info("gathering the restored shards into one", "shards", len(others))
		return engine.Absorb(into, others, b.engineMemory())
	})
	if err != nil {
		return err
	} else if c.Cluster.Address != "" {
		return b.startCluster()
	} else if err := cluster.CheckSingle(b.db); err != nil {
		return err
	}
	e, err := b.openEngine(b.db.Shard(), nil)
	if err != nil {
		return err
	}
	b.onClose(e.Close)
	b.engine = func() (*engine.Engine, error) { return e, nil }
	return b.serveWith(e)
}

func (b *Broker) engineMemory() int64 {
	memoryBytes, _ := store.Budget(int64(b.config.Current().MemoryLimit))
	if b.config.Current().Cluster.Address != "" {
		return memoryBytes / 2 // it may lead a failed node's shard beside its own
	}
	return memoryBytes
}

// openEngine recovers a shard, and keeps the configuration in force on it.
func (b *Broker) openEngine(shard store.Shard, in engine.Cluster) (*engine.Engine, error) {
	return b.config.Open(engine.Options{
		Shard:       shard,
		Node:        b.node,
		MemoryBytes: b.engineMemory(),
		Hooks:       b.telemetry.Trace(b.hooks()),
		Log:         b.log,
		Cluster:     in,
	})
}

// serveWith readies an engine for clients: it loads the stored users, and declares the file's destinations.
func (b *Broker) serveWith(e *engine.Engine) error {
	if err := b.auth.Attach(e); err != nil {
		return err
	}
	b.usersKnown.Store(true)
	return b.config.Attach(e)
}

// stopOnFailure closes Done when the shard can commit no more.
func (b *Broker) stopOnFailure(shard store.Shard) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		select {
		case <-shard.Failed():
			b.log.Error("the store has failed", "error", shard.Err())
			b.stop(fmt.Errorf("the store has failed: %w", shard.Err()))
		case <-b.stopped.Done():
		}
	}()
	b.onClose(func() error { <-ended; return nil })
}
