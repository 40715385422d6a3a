package pebbledb

import (
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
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
