package pebbledb

import (
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// logFS keeps failures of the log from Pebble. Told of one while it changes
// logs, Pebble crashes the process, which may be a program that embeds Waggle.
// Instead the store fails, and the write never returns.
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

func (fs logFS) wrap(name string, file vfs.File, err error) (vfs.File, error) {
	if !strings.HasSuffix(name, ".log") {
		return file, err
	}
	return logFile{file, fs.db}, fs.db.haltOn(err)
}

func (db *DB) haltOn(err error) error {
	if err != nil {
		db.failWrite(err)
		select {}
	}
	return nil
}

type logFile struct {
	vfs.File
	db *DB
}

func (f logFile) Write(data []byte) (int, error) {
	n, err := f.File.Write(data)
	return n, f.db.haltOn(err)
}

func (f logFile) Sync() error     { return f.db.haltOn(f.File.Sync()) }
func (f logFile) SyncData() error { return f.db.haltOn(f.File.SyncData()) }
func (f logFile) Close() error    { return f.db.haltOn(f.File.Close()) }
