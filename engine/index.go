package engine

import (
	"slices"

	"github.com/wagglemq/waggle/engine/selector"
)

// fieldIndex holds a hash of one field for each message that a selector of the
// form "field = value" has passed. The next such selector, say for another
// correlation id, reads the hashes instead of the messages. It is a cache:
// dropping it only makes the next scan slower.
type fieldIndex struct {
	field    selector.Field
	lanes    [laneCount]*laneIndex
	lastUsed int64
}

// laneIndex covers every message before end that had not gone when it was passed.
type laneIndex struct {
	seqs   []uint64
	hashes []uint32
	end    uint64
}

const (
	maxIndexesPerQueue = 4
	indexEntryBytes    = 16 // with room for the slices to grow
	indexIdleMillis    = 5 * 60_000
)

func (q *queue) indexFor(field selector.Field, priority uint8, now int64) *laneIndex {
	i := slices.IndexFunc(q.indexes, func(x *fieldIndex) bool { return x.field == field })
	if i < 0 {
		if i = len(q.indexes); i == maxIndexesPerQueue {
			return nil
		}
		q.indexes = append(q.indexes, &fieldIndex{field: field})
	}
	x := q.indexes[i]
	if x.lastUsed = now; x.lanes[priority] == nil {
		x.lanes[priority] = &laneIndex{}
	}
	return x.lanes[priority]
}

// find returns the first sequence from seq on that has the hash, or the end.
func (x *laneIndex) find(seq uint64, hash uint32) uint64 {
	start, _ := slices.BinarySearch(x.seqs, seq)
	if i := slices.Index(x.hashes[start:], hash); i >= 0 {
		return x.seqs[start+i]
	}
	return x.end
}

// add extends the index over r, unless the indexes have used up their memory.
func (x *laneIndex) add(q *queue, field selector.Field, l *lane, r *run) bool {
	e := q.engine
	head, _ := l.head()
	stale, _ := slices.BinarySearch(x.seqs, head)
	x.seqs, x.hashes = x.seqs[stale:], x.hashes[stale:]
	if e.indexBytes.Add(-int64(stale)*indexEntryBytes) > e.memoryBudget()/4 {
		return false
	}
	var look inspector
	before := len(x.seqs)
	for i := int(x.end - r.first); i < len(r.slots); i++ {
		if r.slots[i].state != slotGone {
			var v envelope
			encoded := v.read(r.body.record(i))
			x.seqs = append(x.seqs, r.first+uint64(i))
			x.hashes = append(x.hashes, field.Hash(look.subject(r.body, &v, encoded, 0)))
		}
	}
	e.indexBytes.Add(int64(len(x.seqs)-before) * indexEntryBytes)
	x.end = r.end()
	return true
}

// dropStaleIndexes frees the indexes that nobody uses, or that mostly list messages which have gone.
func (q *queue) dropStaleIndexes(now int64) {
	q.dropIndexes(func(x *fieldIndex, entries int64) bool {
		return now-x.lastUsed > indexIdleMillis || entries > 2*q.depth()+1<<16 || q.deleted.Load()
	})
}

func (q *queue) dropIndexes(chosen func(x *fieldIndex, entries int64) bool) {
	q.indexes = slices.DeleteFunc(q.indexes, func(x *fieldIndex) bool {
		var entries int64
		for _, l := range x.lanes {
			if l != nil {
				entries += int64(len(l.seqs))
			}
		}
		stale := chosen(x, entries)
		if stale {
			q.engine.indexBytes.Add(-entries * indexEntryBytes)
		}
		return stale
	})
}
