package pebbledb

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/wagglemq/waggle/store"
)

// A group of batches is filled into a record, written to the journal, and only
// then applied to Pebble, which so never holds what the journal might lose. Each
// committer takes its group through all three stages, and gets the turn for the
// next before it gives up the last. That keeps the order without a hand-over
// between threads, while one group is copied as another waits for the disk.
const (
	committers    = 2
	maxGroupBytes = 1 << 20
	// lazyWait is how long batches that nobody waits for may linger.
	lazyWait = 5 * time.Millisecond
)

// turn is a lock that can be waited for until the store fails.
type turn chan struct{}

func (db *DB) take(t turn) bool {
	select {
	case t <- struct{}{}:
		return true
	case <-db.sequencer.Failed():
		return false
	}
}

func (t turn) pass() { <-t }

// head is the end of the journal. It belongs to whoever has the turn to fill.
type head struct {
	at        place
	group     uint64
	inventory inventory
}

// flight is a group on its way to the disk.
type flight struct {
	group   store.Group
	number  uint64
	at      place
	batch   *pebble.Batch
	record  draft
	scratch []byte
}

func (db *DB) commit() {
	defer db.failOnPanic()
	f := &flight{batch: db.pebble.NewBatch(pebble.WithMaxRetainedSizeBytes(maxKeptBytes))}
	linger := time.NewTimer(time.Hour)
	defer linger.Stop()
	for db.awaitWork(linger) && db.take(db.filling) {
		if some, _ := db.sequencer.Waiting(); !some {
			db.filling.pass() // the other committer was quicker
		} else if err := db.fly(f); err != nil {
			db.failWrite(err)
			return
		}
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

// fly starts with the turn to fill. After an error it keeps its turn, so nothing later is written.
func (db *DB) fly(f *flight) error {
	started := time.Now()
	db.startRecord(f)
	db.fillRecord(f)
	if !db.take(db.writing) {
		return db.sequencer.Err()
	}
	db.fillRecord(f) // with what came meanwhile
	db.sealRecord(f)
	db.filling.pass()

	if !db.options.Memory {
		if err := db.journal.write(f.at, &f.record); err != nil {
			return err
		}
	}
	if !db.take(db.applying) {
		return db.sequencer.Err()
	}
	db.writing.pass()

	if err := db.pebble.Apply(f.batch, pebble.NoSync); err != nil {
		return err
	}
	db.groups.Store(f.number)
	db.collector.noteApplied(f.at.file)
	if db.options.OnSync != nil {
		db.options.OnSync(time.Since(started))
	}
	db.sequencer.Finish(&f.group)
	db.applying.pass()

	db.noteDeletions(&f.group)
	f.group.Recycle()
	f.record.release()
	f.batch.Reset()
	return nil
}

func (db *DB) startRecord(f *flight) {
	h := &db.head
	if h.at.offset >= db.journal.fileBytes {
		h.at, h.inventory = place{file: h.at.file + 1}, inventory{}
	}
	h.group++
	f.group.Bytes, f.number, f.at = 0, h.group, h.at
	if !db.options.Memory {
		f.record.reset()
	}
}

// fillRecord adds waiting batches to the flight. Pebble's batch calls fail only on indexed batches.
func (db *DB) fillRecord(f *flight) {
	var keyBuffer, endBuffer [64]byte
	filled := len(f.group.Batches)
	db.sequencer.Take(&f.group, maxGroupBytes)
	for _, b := range f.group.Batches[filled:] {
		space := Space{id: b.Space()}
		for _, op := range b.Ops {
			key := space.key(keyBuffer[:0], op.Key)
			switch {
			case op.Kind == store.Set && db.staysInJournal(len(op.Value)):
				r := reference{place{f.at.file, f.at.offset + f.record.addValue(op.Value)}, uint32(len(op.Value)), op.Sum}
				if r.sum == 0 {
					r.sum = store.Checksum(op.Value)
				}
				db.head.inventory.add(key, r)
				_ = f.batch.Set(key, db.journal.secret.appendReference(endBuffer[:0], r), nil)
			case op.Kind == store.Set:
				_ = f.batch.Set(key, op.Value, nil)
			case op.Kind == store.DeleteRange:
				_ = f.batch.DeleteRange(key, space.key(endBuffer[:0], op.Value), nil)
			case op.Freed > 0 && !db.staysInJournal(int(op.Freed)):
				_ = f.batch.DeleteSized(key, op.Freed, nil)
			default:
				_ = f.batch.Delete(key, nil)
			}
		}
	}
}

func (db *DB) staysInJournal(valueBytes int) bool {
	return valueBytes >= largeBytes && !db.options.Memory
}

func (db *DB) sealRecord(f *flight) {
	db.written.Add(int64(f.group.Bytes))
	if db.options.Memory {
		return
	}
	var keyBuffer [64]byte
	h := header{group: f.number, valueBytes: uint32(f.record.size() - headerBytes)}
	if h.valueBytes > 0 {
		f.scratch = db.head.inventory.append(f.scratch[:0])
		_ = f.batch.Set(Space{}.key(keyBuffer[:0], inventoryKey(f.at.file)), f.scratch, nil)
	}
	f.scratch = f.at.append(binary.BigEndian.AppendUint64(f.scratch[:0], f.number))
	_ = f.batch.Set(Space{}.key(keyBuffer[:0], groupsKey), f.scratch, nil)

	encoded := f.batch.Repr()
	h.batchBytes, h.batchSum = uint32(len(encoded)), store.Checksum(encoded)
	f.record.add(encoded)
	f.record.padTo(h.recordBytes())
	db.journal.secret.putHeader(f.record.copied, f.at, h)
	db.head.at.offset += h.recordBytes()
}

// noteDeletions tells those who win space back where to look, once Pebble shows the deletions.
func (db *DB) noteDeletions(group *store.Group) {
	var keyBuffer, endBuffer [64]byte
	for _, b := range group.Batches {
		space := Space{id: b.Space()}
		for _, op := range b.Ops {
			if op.Kind == store.DeleteRange {
				span := keySpan{space.key(keyBuffer[:0], op.Key), space.key(endBuffer[:0], op.Value)}
				db.garbage.add(span, int64(op.Freed))
				db.collector.noteWiped(span)
			} else if op.Freed > 0 {
				key := space.key(keyBuffer[:0], op.Key)
				db.garbage.add(keySpan{key, key}, int64(op.Freed))
				if db.staysInJournal(2 * int(op.Freed)) { // Freed is only about right
					db.collector.noteDeleted(key, int64(op.Freed))
				}
			}
		}
	}
}

// failOnPanic catches the panic with which Pebble reports some failed writes.
func (db *DB) failOnPanic() {
	if cause := recover(); cause != nil {
		db.failWrite(fmt.Errorf("%v", cause))
	}
}
