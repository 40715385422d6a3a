package pebbledb

import (
	"strings"
	"sync"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// logFS is the real disk, with its own way to write Pebble's log.
type logFS struct {
	vfs.FS
	db *DB
}

func (fs logFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.FS.Create(name, category)
	return fs.wrap(name, file, err)
}

func (fs logFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.FS.ReuseForWrite(old, name, category)
	return fs.wrap(name, file, err)
}

func (fs logFS) Unwrap() vfs.FS { return fs.FS }

func (fs logFS) wrap(name string, file vfs.File, err error) (vfs.File, error) {
	if !strings.HasSuffix(name, ".log") {
		return file, err
	} else if err != nil {
		fs.db.halt(err)
	}
	buffer := logBuffers.Get().(*[logBufferBytes + pageBytes]byte)
	skip := -int(uintptr(unsafe.Pointer(buffer))) & (pageBytes - 1)
	return &logFile{File: file, db: fs.db, pooled: buffer, pending: buffer[skip : skip : skip+logBufferBytes], direct: setDirect(file, true)}, nil
}

// halt stops the store, and never returns. Told of a failure while it changes
// logs, Pebble crashes the process, which may be a program that embeds Waggle.
func (db *DB) halt(cause error) {
	db.failWrite(cause)
	select {}
}

const (
	pageBytes      = 4 << 10
	logBufferBytes = 512 << 10
)

var logBuffers = sync.Pool{New: func() any { return new([logBufferBytes + pageBytes]byte) }}

// logFile gathers Pebble's writes of 32 KiB until the sync, and where it can,
// sends them past the page cache: the log is read only after a crash, and
// copying it there and writing it back costs more than the rest of a commit.
type logFile struct {
	vfs.File
	db     *DB
	pooled *[logBufferBytes + pageBytes]byte
	direct bool
	// pending starts at offset, on a page boundary. Its first written bytes are in the file.
	pending []byte
	offset  int64
	written int
}

func (f *logFile) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := min(len(rest), cap(f.pending)-len(f.pending))
		if f.pending, rest = append(f.pending, rest[:n]...), rest[n:]; len(f.pending) == cap(f.pending) {
			f.flush()
		}
	}
	return len(data), nil
}

// flush writes whole pages. The last is padded with zeros, which Pebble reads
// as the end of the log, and is written again as it fills.
func (f *logFile) flush() {
	size := len(f.pending)
	if size == f.written {
		return
	}
	pages := f.pending[:(size+pageBytes-1)&^(pageBytes-1)]
	clear(pages[size:])
	_, err := f.WriteAt(pages, f.offset)
	if err != nil && f.direct && refusesDirect(err) {
		f.direct = setDirect(f.File, false)
		_, err = f.WriteAt(pages, f.offset)
	}
	f.check(err)
	whole := size &^ (pageBytes - 1)
	f.pending = f.pending[:copy(f.pending, f.pending[whole:])]
	f.offset, f.written = f.offset+int64(whole), len(f.pending)
}

func (f *logFile) check(err error) {
	if err != nil {
		f.db.halt(err)
	}
}

func (f *logFile) Sync() error {
	f.flush()
	f.check(f.File.Sync())
	return nil
}

func (f *logFile) SyncData() error {
	f.flush()
	f.check(f.File.SyncData())
	return nil
}

func (f *logFile) SyncTo(int64) (bool, error) { return true, f.SyncData() }

func (f *logFile) Close() error {
	f.flush()
	logBuffers.Put(f.pooled)
	f.check(f.File.Close())
	return nil
}
