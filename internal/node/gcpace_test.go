package node

import (
	"runtime"
	"testing"
	"time"
)

func TestTheCollectorsPaceFollowsTheHeapAndTheLoad(t *testing.T) {
	const MiB = 1 << 20
	for name, c := range map[string]struct {
		live, allocated, limit int64
		want                   int
	}{
		"before the first collection": {0, 0, 400 * MiB, maxGCPercent},
		"idle":                        {8 * MiB, MiB, 400 * MiB, maxGCPercent},
		"a moderate load":             {24 * MiB, 50 * MiB, 400 * MiB, 200},
		"a heavy load":                {20 * MiB, 160 * MiB, 400 * MiB, 400},
		"the heaviest load":           {20 * MiB, 900 * MiB, 400 * MiB, 500},
		"the same under a low limit":  {24 * MiB, 900 * MiB, 80 * MiB, 200},
		"a tiny heap":                 {MiB, 900 * MiB, 400 * MiB, 2500},
		"a large heap":                {300 * MiB, 900 * MiB, 400 * MiB, minGCPercent},
	} {
		if got := gcPercent(c.live, c.allocated, c.limit); got != c.want {
			t.Errorf("%s: the pace is %d%%, want %d%%", name, got, c.want)
		}
	}
}

func TestEachCollectionIsNoticed(t *testing.T) {
	for range 3 {
		collected := nextCollection()
		runtime.GC()
		select {
		case <-collected:
		case <-time.After(time.Minute):
			t.Fatal("the collection went unnoticed")
		}
	}
}
