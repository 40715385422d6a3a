package pebbledb

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/wagglemq/waggle/store"
)

// Pebble has no log of its own. After a restart it holds the groups up to its
// last flush, and groupsKey says where in the journal the last of them is.

// loadSecret makes one if the directory is new, or of format 1.
func (db *DB) loadSecret() error {
	stored, err := db.Space(0).Get(secretKey)
	if err != nil || copy(db.journal.secret[:], stored) == len(secret{}) {
		return err
	}
	if files, err := db.journal.list(); err != nil {
		return err
	} else if len(files) > 0 {
		return errors.New("its journal does not belong to its tables")
	}
	_, _ = rand.Read(db.journal.secret[:])
	return db.pebble.Set(Space{}.key(nil, secretKey), db.journal.secret[:], pebble.NoSync)
}

// replayJournal gives Pebble the groups that it had not flushed, and returns the journal's files.
func (db *DB) replayJournal() ([]uint64, error) {
	last, err := db.Space(0).Get(groupsKey)
	if err != nil {
		return nil, err
	}
	var from place
	var flushed uint64
	if len(last) >= 8 {
		flushed = binary.BigEndian.Uint64(last)
	}
	next := flushed + 1
	if len(last) > 8 { // format 1 has only the number
		from, next = readPlace(last[8:]), flushed
	}
	files, err := db.journal.list()
	if err != nil {
		return nil, err
	}
	for _, number := range files {
		if number > from.file {
			from = place{file: number}
		}
		if number == from.file {
			if next, err = db.replayFile(from, next); err != nil {
				return nil, err
			}
		}
	}
	if next <= flushed {
		return nil, corrupt(readPlace(last[8:]))
	}
	db.groups.Store(next - 1)
	// A new file, so that nothing ever follows a torn record.
	db.head = head{at: place{file: from.file + 1}, group: next - 1}
	return files, nil
}

// replayFile applies a file's records, of which the first must be group next. It returns the group that follows.
func (db *DB) replayFile(at place, next uint64) (_ uint64, err error) {
	j := &db.journal
	file, err := j.fs.OpenReadWrite(j.path(at.file), vfs.WriteCategoryUnspecified)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	// The last record may have been written and never synced, and from now on it counts.
	if err := file.SyncData(); err != nil {
		return 0, err
	}
	in := bufio.NewReaderSize(io.NewSectionReader(file, at.offset, math.MaxInt64-at.offset), maxGroupBytes)
	var record []byte
	for end := at; ; at.offset += int64(len(record)) {
		if record, err = readMore(in, record[:0], blockBytes); record == nil {
			return next, err
		}
		h, valid := j.secret.readHeader(record, at)
		// Among the thousands of stale blocks of a reused file, a checksum may match by chance.
		if !valid || at != end && h.group-next > uint64(at.offset-end.offset)/blockBytes {
			continue
		}
		// A record is written only once the one before it is safe, so a crash tears only the last.
		if at != end || h.group != next {
			return 0, corrupt(end)
		}
		if record, err = readMore(in, record, int(h.recordBytes())-blockBytes); record == nil {
			return next, err
		}
		if whole, err := db.replayRecord(at, h, record); err != nil {
			return 0, err
		} else if whole {
			next, end.offset = next+1, at.offset+int64(len(record))
		}
	}
}

// readMore appends size bytes to record. At the end of the file it returns nil, and no error.
func readMore(in io.Reader, record []byte, size int) ([]byte, error) {
	record = slices.Grow(record, size)[:len(record)+size]
	if _, err := io.ReadFull(in, record[len(record)-size:]); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return record, nil
}

func (db *DB) replayRecord(at place, h header, record []byte) (whole bool, err error) {
	encoded := record[headerBytes+int(h.valueBytes):][:h.batchBytes]
	if store.Checksum(encoded) != h.batchSum {
		return false, nil
	}
	batch := db.pebble.NewBatch()
	if err := batch.SetRepr(slices.Clone(encoded)); err != nil {
		return false, err
	}
	for ops := batch.Reader(); ; {
		_, _, stored, more, err := ops.Next()
		if err != nil {
			return false, err
		} else if !more {
			return true, db.pebble.Apply(batch, pebble.NoSync)
		}
		if r, is := db.journal.secret.readReference(stored); is && store.Checksum(record[r.offset-at.offset:][:r.size]) != r.sum {
			return false, nil
		}
	}
}

// checkInventories finds the files that Pebble refers to and that are missing or cut short.
func (db *DB) checkInventories() error {
	var problem error
	err := db.Space(0).Scan(inventoryKey(0), inventoryKey(math.MaxUint64), func(key, record []byte) bool {
		number := binary.BigEndian.Uint64(key[len(key)-8:])
		v, malformed := readInventory(record)
		size, err := db.journal.sizeOf(number)
		if problem = errors.Join(malformed, err); problem == nil && size < v.end {
			problem = fmt.Errorf("%w, and messages go up to %d", corrupt(place{number, size}), v.end)
		}
		return problem == nil
	})
	return errors.Join(err, problem)
}
