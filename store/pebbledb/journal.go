package pebbledb

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/wagglemq/waggle/store"
)

const (
	journalSuffix = ".journal"
	// aheadBytes is how far zeros are written ahead in a new file. A sync that
	// grows a file also waits for the filesystem's own journal, and takes twice as long.
	aheadBytes = 256 << 10
	// maxSpares is how many spent files wait to be overwritten, for the same reason.
	maxSpares = 2
)

// journal reads and writes the journal's files, past the page cache where it can.
type journal struct {
	fs        vfs.FS
	dir       string
	secret    secret
	fileBytes int64 // a file takes no more records once it has this much
	diskBytes atomic.Int64
	newest    atomic.Uint64 // the last file that was begun
	spares    chan uint64
	// cached is set once the filesystem has refused direct I/O.
	cached atomic.Bool

	// The file being written, which belongs to whoever has the turn to write.
	file vfs.File
	size int64
}

func journalName(number uint64) string { return fmt.Sprintf("%06d%s", number, journalSuffix) }

func (j *journal) path(number uint64) string { return j.fs.PathJoin(j.dir, journalName(number)) }

// list returns the files' numbers, in order.
func (j *journal) list() (numbers []uint64, _ error) {
	names, err := j.fs.List(j.dir)
	for _, name := range names {
		if number, err := strconv.ParseUint(strings.TrimSuffix(name, journalSuffix), 10, 64); err == nil && name == journalName(number) {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// sizeOf returns 0 for a file that does not exist.
func (j *journal) sizeOf(number uint64) (int64, error) {
	info, err := j.fs.Stat(j.path(number))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// write makes a record durable.
func (j *journal) write(at place, record *draft) error {
	if at.file != j.newest.Load() {
		if err := j.begin(at.file); err != nil {
			return err
		}
	}
	if at.offset+record.size() > j.size && record.size() <= aheadBytes/2 {
		record.padTo(max(record.size(), min(aheadBytes, wholeBlocks(j.fileBytes-at.offset))))
	}
	if err := j.transfer(j.file, func() error { return writePieces(j.file, record.blocks(), at.offset) }); err != nil {
		return err
	}
	if growth := at.offset + record.size() - j.size; growth > 0 {
		j.size += growth
		j.diskBytes.Add(growth)
	}
	return j.file.SyncData()
}

func writePieces(file vfs.File, pieces [][]byte, offset int64) error {
	written, err := writeTogether(file, pieces, offset)
	for _, piece := range pieces {
		skip := min(max(written, 0), len(piece))
		if err == nil && skip < len(piece) {
			_, err = file.WriteAt(piece[skip:], offset+int64(skip))
		}
		written, offset = written-skip, offset+int64(len(piece))
	}
	return err
}

func (j *journal) begin(number uint64) (err error) {
	if err := j.close(); err != nil {
		return err
	}
	var file vfs.File
	select {
	case spare := <-j.spares:
		file, err = j.fs.ReuseForWrite(j.path(spare), j.path(number), vfs.WriteCategoryUnspecified)
	default:
		file, err = j.fs.Create(j.path(number), vfs.WriteCategoryUnspecified)
	}
	if err != nil {
		return err
	}
	j.file = j.direct(file)
	j.newest.Store(number)
	if j.size, err = j.sizeOf(number); err != nil {
		return err
	}
	return syncFolder(j.fs, j.dir)
}

func (j *journal) close() (err error) {
	if j.file != nil {
		err, j.file = j.file.Close(), nil
	}
	return err
}

func (j *journal) direct(file vfs.File) vfs.File {
	if !j.cached.Load() {
		setDirect(file, true)
	}
	return file
}

// transfer reads or writes whole blocks.
func (j *journal) transfer(file vfs.File, move func() error) error {
	err := move()
	if errors.Is(err, syscall.EINVAL) {
		// Nothing was tried: this filesystem wants another alignment.
		j.cached.Store(true)
		setDirect(file, false)
		err = move()
	}
	return err
}

// pagedBytes is the size above which Go starts an allocation on a page, as direct I/O demands.
const pagedBytes = 32 << 10

var errCorrupt = errors.New("is missing, cut short or corrupt")

func corrupt(at place) error {
	return fmt.Errorf("its file %s %w at byte %d", journalName(at.file), errCorrupt, at.offset)
}

// read returns a value, in memory of its own.
func (j *journal) read(r reference) ([]byte, error) {
	file, err := j.fs.Open(j.path(r.file))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, corrupt(r.place)
	} else if err != nil {
		return nil, err
	}
	skip := r.offset % blockBytes
	size := wholeBlocks(skip + int64(r.size))
	blocks := make([]byte, size, max(size, pagedBytes+1))
	value := blocks[skip:][:r.size:r.size]
	err = j.transfer(j.direct(file), func() error {
		_, err := file.ReadAt(blocks, r.offset-skip)
		return err
	})
	switch err = errors.Join(err, file.Close()); {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case store.Checksum(value) != r.sum:
		return nil, corrupt(r.place)
	case len(value) < pagedBytes:
		return bytes.Clone(value), nil // or it would hold on to several times its size
	}
	return value, nil
}

// retire offers a spent file for reuse, or else removes it.
func (j *journal) retire(number uint64, size int64) error {
	if size >= j.fileBytes && size < 2*j.fileBytes {
		select {
		case j.spares <- number:
			return nil
		default:
		}
	}
	return j.remove(number)
}

func (j *journal) removeSpares() error {
	for {
		select {
		case number := <-j.spares:
			if err := j.remove(number); err != nil {
				return err
			}
		default:
			return nil
		}
	}
}

func (j *journal) remove(number uint64) error {
	size, err := j.sizeOf(number)
	if err == nil {
		err = j.fs.Remove(j.path(number))
	}
	if j.diskBytes.Add(-size); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
