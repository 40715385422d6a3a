package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/wagglemq/waggle/store"
)

// load asks for a stretch of a lane to be read from the store. With no bytes,
// it reads the runs' records and not their bodies.
type load struct {
	position
	bytes int64
}

// errand is work on one message that may have to be read first. Errands run
// in order; do gets a nil run if the message has gone.
type errand struct {
	position
	needsBody bool
	do        func(s *step, r *run, i int)
}

const (
	maxRunsPerLoad  = 1024
	maxWaitingLoads = 64
)

func (e *Engine) readAheadBytes() int64 {
	if e.memory.Load() > e.memoryBudget() {
		return 1
	}
	return min(e.memoryBudget()/16, 2<<20)
}

func (q *queue) wantLoad(wanted load) {
	if len(q.loads) < maxWaitingLoads && !slices.ContainsFunc(q.loads, func(l load) bool { return l.position == wanted.position }) {
		q.loads = append(q.loads, wanted)
	}
}

func (q *queue) find(at position) (r *run, cold bool) {
	if l := q.lanes[at.lane]; l != nil {
		r, cold = l.find(at.seq)
	}
	if r != nil && r.slots[at.seq-r.first].state == slotGone {
		return nil, false
	}
	return r, cold
}

func (q *queue) runErrands(s *step) {
	for len(q.errands) > 0 {
		next := q.errands[0]
		r, cold := q.find(next.position)
		if cold || r != nil && r.body == nil && (next.needsBody || r.slots[next.seq-r.first].size == 0) {
			q.wantLoad(load{next.position, maxSegmentBytes})
			return
		}
		q.errands[0], q.errands = errand{}, q.errands[1:]
		if r == nil {
			next.do(s, nil, 0)
		} else {
			next.do(s, r, int(next.seq-r.first))
		}
	}
	q.errands = nil
}

// read serves a load. Only the queue's chore goroutine calls it, so what is
// cold stays cold, and unchanged, while the lock is free.
func (q *queue) read(wanted load) error {
	e := q.engine
	q.mu.Lock()
	l, coldAt := q.lanes[wanted.lane], q.coldAt
	var stretch span
	var bodiless []*run
	var blobs []blobID
	if r, gap := l.seek(wanted.seq); gap != nil {
		stretch = span{from: max(gap.from, wanted.seq), to: gap.to}
	} else if r != nil {
		bytes := int64(0)
		for _, r := range l.runs[l.runIndex(wanted.seq):] {
			if bytes >= wanted.bytes || len(blobs) == maxRunsPerLoad || r.body != nil {
				break
			}
			bodiless, blobs, bytes = append(bodiless, r), append(blobs, r.blob), bytes+int64(r.blobBytes)
		}
	}
	q.mu.Unlock()
	if err := store.Await(e.shard, coldAt); err != nil {
		return err
	}
	if !e.tasks.acquireDisk() {
		return nil
	}
	defer e.tasks.releaseDisk()
	if stretch.to != 0 {
		return q.readSpan(wanted, stretch)
	}
	bodies, err := e.readSegments(blobs)
	if err != nil {
		return err
	}
	var damage error
	e.with(q, func(s *step) {
		for n, r := range bodiless {
			if r.removed || r.body != nil || r.blob != blobs[n] {
				continue
			} else if damage = r.fits(bodies[n]); damage != nil {
				return
			}
			q.attachBody(r, bodies[n])
			q.sweepRun(s, r)
		}
	})
	return damage
}

// fits checks a body from the store against the run's record.
func (r *run) fits(body *segment) error {
	if body == nil || body.count() != len(r.slots) {
		return fmt.Errorf("messages %d to %d have lost their content", r.first, r.end()-1)
	}
	for i := range r.slots {
		if r.slots[i].state != slotGone && len(body.record(i)) == 0 {
			return fmt.Errorf("message %d has lost its content", r.first+uint64(i))
		}
	}
	return nil
}

func (q *queue) readSpan(wanted load, stretch span) error {
	e := q.engine
	var runs []*run
	for _, durable := range [...]bool{true, false} {
		kind, bytes, count := kindFor(keyRun, durable), int64(0), 0
		var damage error
		err := e.shard.Scan(makeKey(kind, q.id, uint64(wanted.lane), stretch.from), makeKey(kind, q.id, uint64(wanted.lane), stretch.to),
			func(key, record []byte) bool {
				var r *run
				if r, damage = decodeRun(record, e.epoch); damage == nil && (r.end()-1 != keyPart(key, 2) || r.lane != wanted.lane) {
					damage = errors.New("a run is filed in the wrong place")
				}
				if damage != nil {
					return false
				}
				runs, bytes, count = append(runs, r), bytes+int64(r.blobBytes), count+1
				if count == maxRunsPerLoad || wanted.bytes > 0 && bytes >= wanted.bytes {
					stretch.to = r.end()
					return false
				}
				return true
			})
		if err = errors.Join(err, damage); err != nil {
			return err
		}
	}
	runs = slices.DeleteFunc(runs, func(r *run) bool { return r.first >= stretch.to })
	slices.SortFunc(runs, func(a, b *run) int { return cmp.Compare(a.first, b.first) })
	var blobs []blobID
	for _, r := range runs {
		if stretch.from = min(stretch.from, r.first); wanted.bytes > 0 {
			blobs = append(blobs, r.blob)
		}
	}
	bodies, err := e.readSegments(blobs)
	if err != nil {
		return err
	}
	for n, body := range bodies {
		if err := runs[n].fits(body); err != nil {
			return err
		}
		runs[n].body = body
	}
	e.with(q, func(s *step) {
		q.lanes[wanted.lane].warm(stretch.from, stretch.to, runs)
		q.closeLaneIfEmpty(wanted.lane)
		for _, r := range runs {
			r.queue = q
			q.adopt(r)
			q.noteIfSparse(s, r)
		}
		for _, r := range runs {
			if q.purge != nil && r.first < q.purge.before {
				q.purgeRun(s, r)
			} else if r.body != nil {
				q.sweepRun(s, r)
			}
		}
	})
	return nil
}
