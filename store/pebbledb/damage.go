package pebbledb

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// A cluster node does not limp on with a damaged disk: it marks the directory
// and stops, and its next start sets the data aside and joins as a new node.

const (
	// damagedFile holds what was found.
	damagedFile = "DAMAGED"
	// memberFile marks the directory of a cluster node, whose data has copies elsewhere.
	memberFile = "MEMBER"

	firstScrubAfter     = 10 * time.Second
	scrubInterval       = 6 * time.Hour
	scrubBytesPerSecond = 32 << 20
	scrubStepBytes      = 1 << 20
)

// foundDamage stops the store because a checksum has failed.
func (db *DB) foundDamage(cause error) {
	if db.options.Replicated && db.sequencer.Err() == nil {
		_ = db.writeFile(damagedFile, cause.Error())
	}
	db.sequencer.Fail(db.damaged(cause))
}

// MarkReplicated records that other nodes have copies of what this directory holds.
func (db *DB) MarkReplicated() error { return db.writeFile(memberFile, "") }

// openOrSetAside opens a cluster node's directory. A damaged one is moved into
// a folder of its own, never deleted.
func openOrSetAside(o Options) (*DB, error) {
	db, err := open(o)
	names, _ := o.FS.List(o.Dir)
	if !errors.Is(err, ErrDamaged) || !slices.Contains(names, memberFile) {
		return db, err
	}
	aside := o.FS.PathJoin(o.Dir, "damaged-"+time.Now().UTC().Format("20060102-150405.000"))
	o.Log.Error("the data is damaged: setting it aside, and rebuilding this node from the others", "cause", err, "moved_to", aside)
	if err := o.FS.MkdirAll(aside, 0o700); err != nil {
		return nil, err
	}
	// The last to go keeps the directory damaged until all of it has moved.
	for _, name := range []string{pebbleFolder, damagedFile, formatFile, witnessFile, memberFile} {
		if slices.Contains(names, name) {
			if err := o.FS.Rename(o.FS.PathJoin(o.Dir, name), o.FS.PathJoin(aside, name)); err != nil {
				return nil, fmt.Errorf("cannot set the damaged data aside: %w", err)
			}
		}
	}
	return open(o)
}

// scrub reads everything now and then. A follower reads nothing by itself, and
// would otherwise learn of damage only when its copy is needed.
func (db *DB) scrub() {
	var from []byte
	for wait := firstScrubAfter; ; {
		select {
		case <-db.stop:
			return
		case <-time.After(wait):
		}
		var err error
		if from, err = db.scrubStep(from); pebble.IsCorruptionError(err) {
			db.foundDamage(err)
			return
		}
		if wait = scrubInterval; from != nil {
			wait = scrubStepBytes * time.Second / scrubBytesPerSecond
		}
	}
}

// scrubStep returns where to go on, or nil at the end.
func (db *DB) scrubStep(from []byte) (next []byte, err error) {
	defer db.pins.release(db.pins.take())
	bytes := 0
	err = walk(db.pebble, from, nil, func(key, stored []byte) (bool, error) {
		if bytes >= scrubStepBytes {
			next = slices.Clone(key)
			return false, nil
		}
		value, err := db.resolve(stored)
		bytes += len(key) + len(value)
		return true, err
	})
	return next, err
}
