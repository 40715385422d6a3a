package pebbledb

import (
	"errors"
	"runtime"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// pebbleFS is the filesystem as Pebble gets it.
type pebbleFS struct {
	vfs.FS
	db *DB
}

func (f pebbleFS) OpenDir(name string) (vfs.File, error) {
	folder, err := f.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return folderFile{folder, f.db}, nil
}

// folderFile treats a failed fsync like Fatalf. Left to itself Pebble panics,
// on a goroutine of its own where nothing can catch it.
type folderFile struct {
	vfs.File
	db *DB
}

func (f folderFile) Sync() error {
	if err := f.File.Sync(); err != nil {
		f.db.failWrite(err)
		runtime.Goexit()
	}
	return nil
}

func (f pebbleFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := f.FS.Create(path, category)
	name := f.PathBase(path)
	if err != nil || !strings.HasPrefix(name, "MANIFEST-") {
		return file, err
	}
	// Pebble syncs the folder only after it has made the marker that points
	// here, so a power cut could keep the marker and lose the manifest.
	if err := f.db.syncFolder(f.PathDir(path)); err != nil {
		f.db.failWrite(err)
		return nil, errors.Join(err, file.Close())
	}
	return &manifestFile{File: file, db: f.db, written: manifestMark{name: name}}, nil
}

// manifestFile notes how much of Pebble's list of tables is durable, for the witness.
type manifestFile struct {
	vfs.File
	db      *DB
	written manifestMark
}

func (f *manifestFile) Write(data []byte) (int, error) {
	n, err := f.File.Write(data)
	f.written.bytes += int64(n)
	return n, err
}

func (f *manifestFile) Sync() error {
	err := f.File.Sync()
	if err == nil {
		f.db.manifest.Store(new(f.written))
	}
	return err
}
