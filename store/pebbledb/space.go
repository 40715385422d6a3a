package pebbledb

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/wagglemq/waggle/store"
)

// Space is the keys that start with one id: a shard, a replica of one, or a
// node's own records. All spaces of a database share one commit order.
type Space struct {
	*store.Sequencer
	db *DB
	id uint64
}

// Space returns the key space with the given id.
func (db *DB) Space(id uint64) store.Space { return Space{db.sequencer, db, id} }

func (s Space) key(dst, key []byte) []byte {
	return append(binary.BigEndian.AppendUint64(dst, s.id), key...)
}

// ID implements [store.Shard].
func (s Space) ID() uint64 { return s.id }

// Commit implements [store.Shard].
func (s Space) Commit(b *store.Batch) store.Ticket { return s.Submit(s.id, b) }

// Writable implements [store.Shard].
func (s Space) Writable() error { return s.db.writable() }

// Fail implements [store.Shard].
func (s Space) Fail(cause error) { s.db.foundDamage(cause) }

// Get implements [store.Reader].
func (s Space) Get(key []byte) (value []byte, err error) {
	err = s.db.read(func() error {
		found, closer, err := s.db.pebble.Get(s.key(nil, key))
		if errors.Is(err, pebble.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		if value = bytes.Clone(found); value == nil {
			value = []byte{}
		}
		return closer.Close()
	})
	return value, err
}

// Scan implements [store.Reader].
func (s Space) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	return s.db.read(func() error { return s.scan(s.db.pebble, from, to, visit) })
}

func (s Space) scan(source pebble.Reader, from, to []byte, visit func(key, value []byte) bool) error {
	keys, err := source.NewIter(&pebble.IterOptions{LowerBound: s.key(nil, from), UpperBound: s.key(nil, to)})
	if err != nil {
		return err
	}
	for found := keys.First(); found; found = keys.Next() {
		value, err := keys.ValueAndErr()
		if err != nil {
			return errors.Join(err, keys.Close())
		}
		if !visit(keys.Key()[8:], value) {
			break
		}
	}
	return keys.Close()
}

// read keeps the database open during work. Reads may nest, so it never
// queues behind Close.
func (db *DB) read(work func() error) error {
	if !db.readers.TryRLock() {
		return errClosed
	}
	defer db.readers.RUnlock()
	if db.closed {
		return errClosed
	}
	return work()
}

// Snapshot returns a fixed view of the space, which the caller closes before the database.
func (s Space) Snapshot() (view store.Snapshot, err error) {
	err = s.db.read(func() error {
		view = snapshot{s, s.db.pebble.NewSnapshot()}
		return nil
	})
	return view, err
}

type snapshot struct {
	space  Space
	pebble *pebble.Snapshot
}

func (v snapshot) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	return v.space.db.read(func() error { return v.space.scan(v.pebble, from, to, visit) })
}

func (v snapshot) Close() { _ = v.space.db.read(v.pebble.Close) }
