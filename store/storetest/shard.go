// Package storetest has a shard for deterministic tests: nothing becomes safe
// until the test says so, and a crash forgets the rest.
package storetest

import (
	"bytes"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/wagglemq/waggle/store"
)

// Table is an ordered map in memory.
type Table struct {
	mu     sync.Mutex
	keys   []string
	values map[string][]byte
}

// Apply makes the changes.
func (t *Table) Apply(ops []store.Op) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.values == nil {
		t.values = map[string][]byte{}
	}
	for _, op := range ops {
		at, found := slices.BinarySearch(t.keys, string(op.Key))
		end := at
		switch {
		case op.Kind == store.Set:
			if !found {
				t.keys = slices.Insert(t.keys, at, string(op.Key))
			}
			t.values[string(op.Key)] = append([]byte{}, op.Value...)
		case op.Kind == store.DeleteRange:
			end, _ = slices.BinarySearch(t.keys, string(op.Value))
		case found:
			end++
		}
		for _, key := range t.keys[at:max(at, end)] {
			delete(t.values, key)
		}
		t.keys = slices.Delete(t.keys, at, max(at, end))
	}
}

// Get implements [store.Reader].
func (t *Table) Get(key []byte) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return bytes.Clone(t.values[string(key)]), nil
}

// Scan implements [store.Reader].
func (t *Table) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	for next := string(from); ; next += "\x00" {
		t.mu.Lock()
		at, _ := slices.BinarySearch(t.keys, next)
		if at == len(t.keys) || t.keys[at] >= string(to) {
			t.mu.Unlock()
			return nil
		}
		next = t.keys[at]
		value := t.values[next]
		t.mu.Unlock()
		if !visit([]byte(next), value) {
			return nil
		}
	}
}

// Clone returns an independent copy.
func (t *Table) Clone() *Table {
	t.mu.Lock()
	defer t.mu.Unlock()
	return &Table{keys: slices.Clone(t.keys), values: maps.Clone(t.values)}
}

// Close makes a table a [store.Snapshot].
func (t *Table) Close() {}

// Shard is a [store.Shard] that the test drives.
type Shard struct {
	*store.Sequencer
	*Table
	id uint64
	// Full is what Writable returns.
	Full error
}

// NewShard makes an empty shard.
func NewShard(id uint64) *Shard {
	return &Shard{Sequencer: store.NewSequencer(math.MaxInt64), Table: &Table{}, id: id}
}

// ID implements [store.Shard].
func (s *Shard) ID() uint64 { return s.id }

// Commit implements [store.Shard].
func (s *Shard) Commit(b *store.Batch) store.Ticket { return s.Submit(s.id, b) }

// Writable implements [store.Shard].
func (s *Shard) Writable() error { return s.Full }

// SyncOne makes the oldest waiting batch safe, and reports whether there was one.
func (s *Shard) SyncOne() bool {
	var group store.Group
	s.Take(&group, 1)
	if len(group.Batches) == 0 {
		return false
	}
	for _, b := range group.Batches {
		s.Apply(b.Ops)
	}
	group.Recycle()
	s.Finish(&group)
	return true
}

// KeepSyncing makes every batch safe as it comes, until the shard fails.
func (s *Shard) KeepSyncing() {
	for {
		for s.SyncOne() {
		}
		select {
		case <-s.Signal():
		case <-s.Failed():
			return
		}
	}
}

// Crash returns the shard as a restart would find it.
func (s *Shard) Crash() *Shard {
	return &Shard{Sequencer: store.NewSequencer(math.MaxInt64), Table: s.Clone(), id: s.id}
}
