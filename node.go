package waggle

import (
	"errors"
	"fmt"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/store"
	"github.com/wagglemq/waggle/store/pebbledb"
)

// startEngine opens the store and sets b.engine.
func (b *Broker) startEngine() (err error) {
	c := b.config.Current()
	if c.Cluster.Address != "" {
		return errors.New("this build cannot join a cluster: remove --cluster and the cluster settings")
	}
	b.db, err = pebbledb.Open(pebbledb.Options{
		Dir:          string(c.Data),
		Memory:       c.Storage == "memory",
		MemoryBytes:  int64(c.MemoryLimit),
		MinFreeBytes: int64(c.MinFreeDisk),
		Log:          b.log,
		OnSync:       b.telemetry.RecordSync,
	})
	if err != nil {
		return err
	}
	b.onClose(b.db.Close)
	b.stopOnFailure(b.db.Shard())

	e, err := b.openEngine(b.db.Shard())
	if err != nil {
		return err
	}
	b.onClose(e.Close)
	b.engine = func() (*engine.Engine, error) { return e, nil }
	return nil
}

// openEngine recovers a shard, and puts the configuration and the users in force on it.
func (b *Broker) openEngine(shard store.Shard) (*engine.Engine, error) {
	memoryBytes, _ := store.Budget(int64(b.config.Current().MemoryLimit))
	e, err := engine.Open(engine.Options{
		Shard:       shard,
		Node:        b.node,
		MemoryBytes: memoryBytes,
		Settings:    b.config.Settings(),
		Hooks:       b.telemetry.Trace(b.hooks()),
		Log:         b.log,
	})
	if err != nil {
		return nil, err
	}
	if err = b.auth.Attach(e); err == nil {
		err = b.config.Attach(e)
	}
	if err != nil {
		_ = e.Close()
		return nil, err
	}
	return e, nil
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
