package pebbledb

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"sync"
	"time"
)

const (
	diskCheckInterval = 250 * time.Millisecond
	witnessInterval   = 2 * time.Second
	reclaimInterval   = 2 * time.Second
	// minReclaimBytes is how much must have been deleted before compaction is worth asking for.
	minReclaimBytes = 16 << 20
)

// Stats describe the database.
type Stats struct {
	DiskBytes int64
	FreeBytes int64 // -1 if the filesystem does not tell
	Syncs     int64
}

// Stats returns the current figures.
func (db *DB) Stats() Stats {
	stats := Stats{FreeBytes: -1, Syncs: db.syncs.Load()}
	_ = db.read(func() error {
		metrics := db.pebble.Metrics()
		// Pebble knows the size of a log file only once it has closed it.
		stats.DiskBytes = int64(metrics.DiskSpaceUsage() + metrics.WAL.Size - min(metrics.WAL.Size, metrics.WAL.PhysicalSize))
		return nil
	})
	if usage, err := db.options.FS.GetDiskUsage(db.options.Dir); err == nil {
		stats.FreeBytes = int64(usage.AvailBytes)
	}
	return stats
}

// measureDisk notes how much may be written before the reserve is touched.
// The reserve is for acknowledgements and for the compactions that free space.
func (db *DB) measureDisk() {
	db.written.Store(0)
	usage, err := db.options.FS.GetDiskUsage(db.options.Dir)
	if err != nil {
		db.freeBytes.Store(math.MaxInt64)
		return
	}
	reserve := db.options.MinFreeBytes
	if reserve == 0 {
		reserve = min(defaultMinFreeBytes, int64(usage.TotalBytes/4))
	}
	spare := int64(usage.AvailBytes) - reserve
	db.freeBytes.Store(spare)
	if low := spare <= 0; db.refusing.Swap(low) != low {
		if low {
			db.options.Log.Warn("the disk is nearly full: refusing sends", "free_bytes", usage.AvailBytes, "reserve_bytes", reserve)
		} else {
			db.options.Log.Info("the disk has room again: taking sends", "free_bytes", usage.AvailBytes)
		}
	}
}

func (db *DB) writable() error {
	// Data is written twice, to the log and to a table, before the log is reused.
	if 2*db.written.Load() < db.freeBytes.Load() {
		return nil
	}
	if !db.refusing.Load() {
		if db.measureDisk(); !db.refusing.Load() {
			return nil
		}
	}
	return fmt.Errorf("the broker's disk is nearly full, so sends are refused; " +
		"they resume by themselves once messages are consumed or space is freed")
}

func (db *DB) watchDisk() {
	checks := time.NewTicker(diskCheckInterval)
	defer checks.Stop()
	witnessed, witnessedAt := db.witness(), time.Time{}
	for {
		select {
		case <-db.stop:
			return
		case now := <-checks.C:
			db.measureDisk()
			if latest := db.witness(); latest != witnessed && now.Sub(witnessedAt) >= witnessInterval {
				witnessed, witnessedAt = latest, now
				if err := db.writeWitness(); err != nil {
					db.failWrite(err)
					return
				}
			}
		}
	}
}

// garbage tracks where large values were deleted. Pebble compacts as it is
// written to, so without this an idle or full disk would never get space back.
type garbage struct {
	mu    sync.Mutex
	areas map[[9]byte]*area // by space and kind of key
}

type area struct {
	from, to    []byte
	bytes, seen int64
}

func (g *garbage) add(from, to []byte, size uint32) {
	if size == 0 {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	a := g.areas[[9]byte(from)]
	if a == nil {
		if g.areas == nil {
			g.areas = map[[9]byte]*area{}
		}
		a = &area{from: bytes.Clone(from)}
		g.areas[[9]byte(from)] = a
	}
	if bytes.Compare(from, a.from) < 0 {
		a.from = append(a.from[:0], from...)
	}
	if bytes.Compare(to, a.to) > 0 {
		a.to = append(a.to[:0], to...)
	}
	a.bytes += int64(size)
}

// ripe removes the areas where enough was deleted, and deleting has calmed down.
func (g *garbage) ripe(urgent bool) (ripe []*area) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for name, a := range g.areas {
		if a.bytes >= minReclaimBytes && (urgent || a.bytes-a.seen < minReclaimBytes/8) {
			ripe = append(ripe, a)
			delete(g.areas, name)
		}
		a.seen = a.bytes
	}
	return ripe
}

func (db *DB) reclaim() {
	defer db.failOnPanic()
	ctx, cancel := context.WithCancel(context.Background())
	var canceller sync.WaitGroup
	defer canceller.Wait()
	canceller.Go(func() {
		<-db.stop
		cancel()
	})
	checks := time.NewTicker(reclaimInterval)
	defer checks.Stop()
	for {
		select {
		case <-db.stop:
			return
		case <-checks.C:
		}
		for _, a := range db.garbage.ripe(db.refusing.Load()) {
			to := append(a.to, 0)
			// Rewriting mostly live tables would cost more than it frees. What
			// was deleted before it reached a table needs no compaction at all.
			size, err := db.pebble.EstimateDiskUsage(a.from, to)
			if err == nil && size > minReclaimBytes/2 && int64(size) < 4*a.bytes {
				err = db.pebble.Compact(ctx, a.from, to, false)
			} else if int64(size) >= 4*a.bytes {
				db.garbage.add(a.from, a.to, uint32(min(a.bytes, math.MaxUint32)))
			}
			if err != nil && ctx.Err() == nil {
				db.failWrite(err)
			}
		}
	}
}
