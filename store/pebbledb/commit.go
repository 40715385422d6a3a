package pebbledb

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/wagglemq/waggle/store"
	"github.com/wagglemq/waggle/store/journal"
)

// A group of batches passes three stages: it is filled into a record, written to the journal, and only
// then applied to Pebble. So Pebble never holds what the journal might lose. Each committer goroutine
// takes its group through all three, and takes the next stage's lock before it releases the last. That
// keeps the order without a hand-over between threads, and lets one group be filled while another
// waits for the disk.
const (
	committers    = 2
	maxGroupBytes = 1 << 20
	// lazyWait is how long batches that nobody waits for may stay unwritten.
	lazyWait = 5 * time.Millisecond
)

// stageLock is a lock that can be waited for until the store fails.
type stageLock chan struct{}

func (db *DB) lockStage(t stageLock) bool {
	select {
	case t <- struct{}{}:
		return true
	case <-db.sequencer.Failed():
		return false
	}
}

func (t stageLock) unlock() { <-t }

// journalEnd is where the next record goes. Only the holder of the filling lock uses it.
type journalEnd struct {
	at        journal.Position
	group     uint64
	inventory inventory
}

// commitGroup is a group on its way to the disk.
type commitGroup struct {
	group   store.Group
	number  uint64
	at      journal.Position
	batch   *pebble.Batch
	record  journal.Buffer
	scratch []byte
}

func (db *DB) runCommitter() {
	defer db.failOnPanic()
	g := &commitGroup{batch: db.pebble.NewBatch(pebble.WithMaxRetainedSizeBytes(2 * maxGroupBytes))}
	g.record.WantsHugePage = db.journal.HugePages
	linger := time.NewTimer(time.Hour)
	defer linger.Stop()
	for db.awaitWork(linger) && db.lockStage(db.filling) {
		if some, _ := db.sequencer.Waiting(); !some {
			db.filling.unlock() // the other committer has taken the batches
		} else if err := db.commit(g); err != nil {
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
		switch {
		case urgent:
			patience := db.sequencer.Patience()
			if patience == 0 {
				return true
			}
			linger.Reset(patience)
			lingered = linger.C
		case some && lingered == nil:
			linger.Reset(lazyWait)
			lingered = linger.C
		}
		select {
		case <-db.sequencer.Signal():
		case <-lingered:
			// The other committer may have taken what this one was waiting with.
			if _, urgentNow := db.sequencer.Waiting(); !urgent && !urgentNow {
				return true
			}
			lingered = nil
		case <-db.stop:
			some, _ = db.sequencer.Waiting()
			return some
		case <-db.sequencer.Failed():
			return false
		}
	}
}

// commit takes one group through its stages, starting with the filling lock held. After an error it
// keeps its lock, so nothing later is written.
func (db *DB) commit(g *commitGroup) error {
	started := time.Now()
	db.startRecord(g)
	db.fillRecord(g)
	if !db.lockStage(db.writing) {
		return db.sequencer.Err()
	}
	db.fillRecord(g) // this adds the batches that came meanwhile
	db.sealRecord(g)
	db.filling.unlock()

	if !db.options.Memory {
		if err := db.journal.Write(g.at, &g.record); err != nil {
			return err
		}
	}
	if !db.lockStage(db.applying) {
		return db.sequencer.Err()
	}
	db.writing.unlock()

	if err := db.pebble.Apply(g.batch, pebble.NoSync); err != nil {
		return err
	}
	db.groups.Store(g.number)
	db.collector.noteApplied(g.at.File)
	if db.options.OnSync != nil {
		db.options.OnSync(time.Since(started))
	}
	db.sequencer.Finish(&g.group)
	db.applying.unlock()

	g.group.TellIndependent()
	db.noteDeletions(&g.group)
	g.group.Recycle()
	g.batch.Reset()
	db.collector.holdBack(g.group.Bytes)
	return nil
}

func (db *DB) startRecord(g *commitGroup) {
	h := &db.end
	if h.at.Offset >= db.journal.FileBytes {
		h.at, h.inventory = journal.Position{File: h.at.File + 1}, inventory{}
	}
	h.group++
	g.group.Bytes, g.number, g.at = 0, h.group, h.at
	if !db.options.Memory {
		g.record.Reset()
	}
}

// fillRecord adds the waiting batches to the group. It ignores the errors of Pebble's batch calls,
// which fail only on indexed batches.
func (db *DB) fillRecord(g *commitGroup) {
	var keyBuffer, endBuffer [64]byte
	filled := len(g.group.Batches)
	db.sequencer.Take(&g.group, maxGroupBytes)
	for _, b := range g.group.Batches[filled:] {
		space := Space{id: b.Space()}
		for _, op := range b.Ops {
			key := space.key(keyBuffer[:0], op.Key)
			switch {
			case op.Kind == store.Set && db.staysInJournal(len(op.Value)):
				r := g.placeValue(&op)
				db.end.inventory.add(key, r)
				_ = g.batch.Set(key, db.journal.Secret.AppendReference(endBuffer[:0], r), nil)
			case op.Kind == store.Set && op.Head() != nil:
				g.scratch = append(append(g.scratch[:0], op.Head()...), op.Value...)
				_ = g.batch.Set(key, g.scratch, nil)
			case op.Kind == store.Set:
				_ = g.batch.Set(key, op.Value, nil)
			case op.Kind == store.DeleteRange:
				_ = g.batch.DeleteRange(key, space.key(endBuffer[:0], op.Value), nil)
			case op.Freed > 0 && !db.staysInJournal(int(op.Freed)):
				_ = g.batch.DeleteSized(key, op.Freed, nil)
			default:
				_ = g.batch.Delete(key, nil)
			}
		}
	}
}

// placeValue returns where in the journal a large value is, and adds it to the record unless it is there already.
// A part is shared only with an original in the current file, because a sealed file gets no new references.
func (g *commitGroup) placeValue(op *store.Op) journal.Reference {
	r, stored := journal.Reference{Position: g.at, Sum: op.Sum}, op.Value
	if op.IsPart() && op.Original.File == g.at.File {
		r.Offset = op.Original.Offset + int64(op.PartAt)
	} else {
		headAt, valueAt := g.record.Add(op.Head()), g.record.Add(op.Value)
		r.Offset, stored = g.at.Offset+headAt, g.record.From(headAt)
		if op.Original != nil && !op.IsPart() {
			op.Original.File, op.Original.Offset = g.at.File, g.at.Offset+valueAt
		}
	}
	r.Size = uint32(len(stored))
	if r.Sum == 0 {
		r.Sum = store.Checksum(stored)
	}
	return r
}

func (db *DB) staysInJournal(valueBytes int) bool {
	return valueBytes >= journal.LargeBytes && !db.options.Memory
}

func (db *DB) sealRecord(g *commitGroup) {
	db.written.Add(int64(g.group.Bytes))
	if db.options.Memory {
		return
	}
	var keyBuffer [64]byte
	h := journal.Header{Group: g.number, ValueBytes: uint32(g.record.Size() - journal.HeaderBytes)}
	if db.end.inventory.changed {
		db.end.inventory.changed = false
		g.scratch = db.end.inventory.append(g.scratch[:0])
		_ = g.batch.Set(Space{}.key(keyBuffer[:0], inventoryKey(g.at.File)), g.scratch, nil)
	}
	g.scratch = g.at.Append(binary.BigEndian.AppendUint64(g.scratch[:0], g.number))
	_ = g.batch.Set(Space{}.key(keyBuffer[:0], groupsKey), g.scratch, nil)

	encoded := g.batch.Repr()
	h.BatchBytes, h.BatchSum = uint32(len(encoded)), store.Checksum(encoded)
	g.record.Add(encoded)
	g.record.PadTo(h.RecordBytes())
	db.journal.Secret.PutHeader(g.record.Header(), g.at, h)
	db.end.at.Offset += h.RecordBytes()
}

// noteDeletions tells the garbage collector and the compactor where to look, once Pebble shows the deletions.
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
				if db.staysInJournal(2 * int(op.Freed)) { // Freed is only an estimate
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
