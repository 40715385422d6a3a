package pebbledb

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/wagglemq/waggle/store"
)

// The commit path has two stages, so that one group is copied while the one
// before waits for the disk. Whatever arrives meanwhile forms the next group.
const (
	maxFlights    = 2
	maxGroupBytes = 1 << 20
	// lazyWait is how long batches that nobody waits for may linger.
	lazyWait = 5 * time.Millisecond
)

// flight is a group on its way to the disk.
type flight struct {
	group   store.Group
	batch   *pebble.Batch
	number  uint64
	started time.Time
	free    chan *flight
}

func (db *DB) write(synced chan<- *flight) {
	defer close(synced)
	defer db.failOnPanic()
	free := make(chan *flight, maxFlights)
	for range maxFlights {
		free <- &flight{free: free, batch: db.pebble.NewBatch(pebble.WithMaxRetainedSizeBytes(2 * maxGroupBytes))}
	}
	linger := time.NewTimer(time.Hour)
	defer linger.Stop()
	for number := db.groups.Load() + 1; db.awaitWork(linger); number++ {
		var f *flight
		select {
		case f = <-free:
		case <-db.sequencer.Failed():
			return
		}
		db.sequencer.Take(&f.group, maxGroupBytes)
		f.number, f.started = number, time.Now()
		db.encode(f)
		if err := db.pebble.ApplyNoSyncWait(f.batch, pebble.Sync); err != nil {
			db.failWrite(err)
			return
		}
		synced <- f
	}
}

// awaitWork returns false when the store has failed, or is closing and has written everything.
func (db *DB) awaitWork(linger *time.Timer) bool {
	var lingered <-chan time.Time
	for {
		some, urgent := db.sequencer.Waiting()
		if urgent {
			return true
		}
		if some && lingered == nil {
			linger.Reset(lazyWait)
			lingered = linger.C
		}
		select {
		case <-db.sequencer.Signal():
		case <-lingered:
			return true
		case <-db.stop:
			some, _ = db.sequencer.Waiting()
			return some
		case <-db.sequencer.Failed():
			return false
		}
	}
}

// encode fills the flight's batch. Pebble's batch calls fail only on indexed batches.
func (db *DB) encode(f *flight) {
	var keyBuffer, endBuffer [64]byte
	for _, b := range f.group.Batches {
		space := Space{id: b.Space()}
		for _, op := range b.Ops {
			key := space.key(keyBuffer[:0], op.Key)
			switch {
			case op.Kind == store.Set:
				_ = f.batch.Set(key, op.Value, nil)
			case op.Kind == store.DeleteRange:
				_ = f.batch.DeleteRange(key, space.key(endBuffer[:0], op.Value), nil)
				db.garbage.add(key, space.key(endBuffer[:0], op.Value), int64(op.Freed))
			case op.Freed > 0:
				_ = f.batch.DeleteSized(key, op.Freed, nil)
				db.garbage.add(key, key, int64(op.Freed))
			default:
				_ = f.batch.Delete(key, nil)
			}
		}
	}
	f.group.Recycle()
	_ = f.batch.Set(Space{}.key(keyBuffer[:0], groupsKey), binary.BigEndian.AppendUint64(endBuffer[:0], f.number), nil)
	db.written.Add(int64(f.group.Bytes))
}

func (db *DB) confirm(synced <-chan *flight) {
	for f := range synced {
		if err := f.batch.SyncWait(); err != nil {
			db.failWrite(err)
			continue
		}
		db.groups.Store(f.number)
		if db.options.OnSync != nil {
			db.options.OnSync(time.Since(f.started))
		}
		group := store.Group{Last: f.group.Last, Bytes: f.group.Bytes}
		f.batch.Reset()
		f.free <- f
		db.sequencer.Finish(&group)
	}
}

// failOnPanic catches the panic with which Pebble reports some failed writes.
func (db *DB) failOnPanic() {
	if cause := recover(); cause != nil {
		db.failWrite(fmt.Errorf("%v", cause))
	}
}
