package pebbledb

import (
	"errors"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// logBlockBytes is the unit of writes to the log, as direct I/O demands.
	logBlockBytes  = 4 << 10
	logBufferBytes = 1 << 20
	// logAheadBytes is how far zeros are written ahead in a new file. A sync that
	// grows a file also waits for the filesystem's journal, and takes twice as long.
	logAheadBytes = 256 << 10
)

// logFile is Pebble's write-ahead log. Pebble writes it in pieces of 32 KiB;
// this gathers them until the sync, and writes them at once, past the page
// cache where it can. A megabyte then takes a third of the CPU time.
//
// Failures never reach Pebble; see [DB.haltOn].
type logFile struct {
	vfs.File
	db     *DB
	direct bool
	size   int64 // of the file, which may be an old log that is being overwritten

	// buffer is the log from offset on, which is a whole number of blocks. Its
	// first written bytes are in the file, and go again with the rest of their block.
	buffer  []byte
	offset  int64
	written int
}

func (db *DB) newLogFile(file vfs.File) vfs.File {
	if db.options.Memory {
		return file
	}
	info, err := file.Stat()
	db.haltOn(err)
	if db.logBuffer == nil {
		// Go starts so large an allocation on a page, which direct I/O also demands.
		db.logBuffer = make([]byte, 0, logBufferBytes)
	}
	return &logFile{File: file, db: db, direct: setDirect(file, true), size: info.Size(), buffer: db.logBuffer}
}

func (f *logFile) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		taken := min(len(rest), cap(f.buffer)-len(f.buffer))
		if f.buffer, rest = append(f.buffer, rest[:taken]...), rest[taken:]; len(f.buffer) == cap(f.buffer) {
			f.flush()
		}
	}
	return len(data), nil
}

// flush fills the last block with zeros, which Pebble reads as the end of the log.
func (f *logFile) flush() {
	used := len(f.buffer)
	if used == f.written {
		return
	}
	length := (used + logBlockBytes - 1) / logBlockBytes * logBlockBytes
	if f.offset+int64(length) > f.size && length <= logAheadBytes/2 {
		length = logAheadBytes
	}
	blocks := f.buffer[:length]
	clear(blocks[used:])
	_, err := f.WriteAt(blocks, f.offset)
	if f.direct && errors.Is(err, syscall.EINVAL) {
		// Nothing was tried: this filesystem wants another alignment.
		f.direct = false
		setDirect(f.File, false)
		_, err = f.WriteAt(blocks, f.offset)
	}
	f.db.haltOn(err)
	f.size = max(f.size, f.offset+int64(length))
	f.written = copy(f.buffer, f.buffer[used-used%logBlockBytes:])
	f.buffer, f.offset = f.buffer[:f.written], f.offset+int64(used-f.written)
}

func (f *logFile) SyncData() error { return f.finish(f.File.SyncData) }
func (f *logFile) Sync() error     { return f.finish(f.File.Sync) }
func (f *logFile) Close() error    { return f.finish(f.File.Close) }

// SyncTo is only a hint, and here it has nothing to start.
func (f *logFile) SyncTo(int64) (fullSync bool, err error) { return false, nil }

func (f *logFile) finish(last func() error) error {
	f.flush()
	f.db.haltOn(last())
	return nil
}
