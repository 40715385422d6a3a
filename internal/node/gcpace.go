package node

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// A busy broker allocates hundreds of megabytes a second. At Go's default pace a
// small heap would be collected every few milliseconds, and at any faster fixed
// one a large heap would grow for nothing. So the pace follows the live heap:
// a collection comes after about gcStepBytes. Under a load that would still cause more
// than gcPerInterval collections in one gcPaceInterval, the step grows, up to a quarter of the heap's limit.
const (
	gcStepBytes                = 48 << 20
	gcPerInterval              = 2
	minGCPercent, maxGCPercent = 50, 400
	gcPaceInterval             = 500 * time.Millisecond
)

// gcPercent is the pace for a heap of liveBytes, in which allocatedBytes were allocated during the last gcPaceInterval.
func gcPercent(liveBytes, allocatedBytes, heapLimit int64) int {
	// Go paces a heap of under 4 MiB as if it had 4 MiB.
	percentFor := func(stepBytes int64) int { return int(100 * stepBytes / max(liveBytes, 4<<20)) }
	usual := min(max(percentFor(gcStepBytes), minGCPercent), maxGCPercent)
	return max(usual, percentFor(min(allocatedBytes/gcPerInterval, heapLimit/4)))
}

// paceGarbageCollector sets the pace anew after each collection. A small live heap varies by half from one
// collection to the next, and a pace of many hundred percent would multiply that. The heap would then swing,
// and Go would keep giving pages back to the system and taking them again.
func paceGarbageCollector(ctx context.Context, heapLimit int64) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	interval := time.NewTicker(gcPaceInterval)
	defer interval.Stop()
	var allocated, allocatedBefore int64
	for current, collected := maxGCPercent, nextCollection(); ; {
		intervalEnded := false
		select {
		case <-ctx.Done():
			return
		case <-collected:
			collected = nextCollection()
		case <-interval.C:
			intervalEnded = true
		}
		metrics.Read(samples)
		live, total := int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64())
		if intervalEnded {
			allocated, allocatedBefore = total-allocatedBefore, total
		}
		// SetGCPercent stops the world, so a change of under a tenth is not worth making.
		if wanted := gcPercent(live, allocated, heapLimit); 10*wanted < 9*current || 9*wanted > 10*current {
			current = wanted
			debug.SetGCPercent(current)
		}
	}
}

// nextCollection returns a channel that is closed soon after the next garbage collection.
func nextCollection() <-chan struct{} {
	collected := make(chan struct{})
	// The garbage is a pointer, because Go may put small values without pointers into one block with live ones.
	runtime.AddCleanup(new(*byte), func(c chan struct{}) { close(c) }, collected)
	return collected
}
