package pebbledb

import (
	"errors"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/wagglemq/waggle/internal/testkit"
)

// The end of a log can be lost with every checksum intact; only Raft notices.
func TestDamageThatAReplicaFindsIsSetAsideAtTheNextStart(t *testing.T) {
	options := Options{Dir: "data", FS: vfs.NewMem(), Replicated: true}
	db, err := Open(options)
	if err != nil {
		t.Fatal(err)
	} else if err := db.MarkReplicated(); err != nil {
		t.Fatal(err)
	}
	before := db.Shard().ID()
	db.Space(0).Fail(errors.New("the log is shorter than the leader knows it to be"))
	_ = db.Close()
	if db, err = Open(options); err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if db.Shard().ID() == before {
		t.Error("the node would start on the same data, and fail again")
	}
}

func TestRunningOutOfFilesIsNotTakenForDamage(t *testing.T) {
	options := Options{Dir: "data", FS: vfs.NewMem(), Replicated: true}
	db := mustOpen(t, options)
	testkit.OK(t, db.MarkReplicated())
	db.Space(0).Fail(&fs.PathError{Op: "open", Path: "file", Err: syscall.EMFILE})
	wantError(t, db.Close(), "confirmed messages are kept")
	if mustOpen(t, options).Shard().ID() != db.Shard().ID() {
		t.Error("the data was set aside")
	}
}

func TestADiskThatRefusesAWriteIsNotTakenForDamage(t *testing.T) {
	options := Options{Dir: "/data", FS: vfs.NewCrashableMem(), Replicated: true}
	db := mustOpen(t, options)
	testkit.OK(t, db.MarkReplicated())
	put(t, db, "B", 3, 100)
	testkit.OK(t, db.Close())
	original := options.FS.(*vfs.MemFS)
	// start fails one write, and returns how many there were.
	start := func(index int64) int64 {
		var writes atomic.Int64
		disk, options := original.CrashClone(vfs.CrashCloneCfg{}), options
		options.FS = errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && writes.Add(1) == index {
				return &fs.PathError{Op: "write", Path: op.Path, Err: syscall.EIO}
			}
			return nil
		}))
		db, err := Open(options)
		if err == nil {
			_ = db.Close()
		}
		names := strings.Join(testkit.Must(disk.List("/data")), " ")
		if errors.Is(err, ErrDamaged) || strings.Contains(names, "damaged") {
			t.Errorf("write %d failed: %v, and the directory has %s", index, err, names)
		}
		return writes.Load()
	}
	var starts sync.WaitGroup // Together, as a failed one takes a second to give up.
	for index := range start(0) {
		starts.Go(func() { start(index + 1) })
	}
	starts.Wait()
}
