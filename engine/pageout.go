package engine

import (
	"slices"
)

// flowingMillis is how recent a delivery must be for a queue to count as flowing.
const flowingMillis = 100

// trimIfLarge pages out once the queue, or the whole engine, holds too much.
func (q *queue) trimIfLarge(s *step) {
	e := q.engine
	share := e.memoryBudget() / 4
	// Consumers that are a moment behind would fall further if they had to wait for the disk.
	if q.trimAt == 0 && s.now-q.lastDelivery <= flowingMillis {
		share *= 3
	}
	if q.residentBytes > max(q.trimAt, share) {
		q.trim(s, 2*e.readAheadBytes())
		q.trimAt = q.residentBytes + e.memoryBudget()/8
	} else if q.residentBytes < e.memoryBudget()/8 {
		q.trimAt = 0
	}
	if e.memory.Load() > e.memoryBudget() {
		e.relieveMemory()
	}
}

// trim pages out everything but the first aheadBytes at each consumer's cursor.
// With none ahead, it keeps only the run that a consumer with room waits on.
func (q *queue) trim(s *step, aheadBytes int64) {
	for priority, l := range q.eachLane {
		var cursors []uint64
		for _, c := range q.consumers {
			if cur := &c.scan.cursors[priority]; c.served && (aheadBytes > 0 || c.finding == pending) {
				cursors = append(append(cursors, cur.seq), cur.behind[:min(len(cur.behind), 1)]...)
			}
		}
		if q.janitor != nil {
			cursors = append(cursors, q.janitor.cursors[priority].seq)
		}
		slices.Sort(cursors)
		allowance, cooled := int64(0), false
		for _, r := range l.runs {
			for ; len(cursors) > 0 && cursors[0] < r.end(); cursors = cursors[1:] {
				allowance = max(aheadBytes, 1)
			}
			if allowance > 0 && r.ready > 0 {
				allowance -= r.footprint() + max(r.liveBytes, int64(r.blobBytes))
				continue
			}
			if len(q.leaving) == 0 || r != q.leaving[0].run { // or its mover would read it again for ever
				cooled = q.pageOut(s, r) || cooled
			}
		}
		if cooled {
			l.cool()
		}
	}
}

// pageOut drops a run's body, and reports whether the run itself could go too.
func (q *queue) pageOut(s *step, r *run) bool {
	q.pagedOut = true
	if r.blob == 0 {
		q.compact(s, r)
	}
	if r.pinned() {
		q.dropBody(r)
		return false
	}
	if !r.stored {
		s.touch(r)
	}
	q.expiryFrom = q.expiryFrom.min(indexKey{r.expiry, uint64(r.lane), r.end() - 1})
	q.release(r)
	return true
}
