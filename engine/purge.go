package engine

import (
	"context"
	"math"
	"slices"

	"github.com/wagglemq/waggle/store"
)

// purge drops the messages that a queue held when it began, a piece at a
// time, so that the queue keeps working and no batch is large.
type purge struct {
	before       uint64 // the sequence where it stops
	scheduleFrom indexKey
	dropped      int64
	done         chan struct{}
}

func (q *queue) startPurge(before uint64) *purge {
	if q.purge == nil {
		q.purge = &purge{done: make(chan struct{})}
	}
	q.purge.before = max(q.purge.before, before)
	q.purge.scheduleFrom = indexKey{}
	return q.purge
}

func (q *queue) purgeRun(s *step, r *run) {
	for i := 0; i < len(r.slots) && !r.removed && !q.frozen(); i++ {
		if state := r.slots[i].state; state == slotReady || state == slotBackingOff {
			q.remove(s, r, i, &q.counters.Dropped)
			q.purge.dropped++
		}
	}
}

func (q *queue) purgeSome() error {
	e := q.engine
	e.shard.Throttle()
	q.mu.Lock()
	p, cold := q.purge, (*load)(nil)
	for priority, l := range q.eachLane {
		if len(l.cold) > 0 && l.cold[0].from < p.before {
			cold = &load{position: position{priority, l.cold[0].from}}
		}
	}
	scheduled, before := q.scheduled > 0 && p.scheduleFrom != noIndexKey, p.before
	q.mu.Unlock()
	if cold != nil {
		return q.read(*cold) // reading purges
	} else if scheduled {
		return q.purgeSchedule(p, before)
	}
	e.with(q, func(s *step) {
		for r := range q.eachRun {
			if r.first < p.before {
				q.purgeRun(s, r)
			}
		}
		for _, l := range q.eachLane {
			if len(l.cold) > 0 && l.cold[0].from < p.before {
				return // paged out meanwhile
			}
		}
		if q.deleted.Load() {
			if q.depth() > 0 && len(q.leaving) > 0 {
				return
			}
			q.erase(s)
		}
		q.purge = nil
		close(p.done)
	})
	return nil
}

func (q *queue) purgeSchedule(p *purge, before uint64) error {
	entries, rest, err := q.readIndex(keyScheduled, &p.scheduleFrom, never-1, maxPromotions)
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(entry indexEntry) bool { return entry.second >= before })
	return q.unschedule(entries, func(*step) { p.scheduleFrom = p.scheduleFrom.min(rest) }, func(s *step, r *run) {
		q.count(r, -int64(r.live), -r.liveBytes)
		q.counters.Dropped += int64(r.live)
		p.dropped += int64(r.live)
		s.releaseBlobs(r)
	})
}

// purgeSlice purges this shard's part of a queue, and returns once that is durable.
func (e *Engine) purgeSlice(ctx context.Context, q *queue) (int64, error) {
	var p *purge
	e.with(q, func(*step) { p = q.startPurge(q.nextSeq) })
	select {
	case <-p.done:
	case <-ctx.Done():
		return 0, ctx.Err()
	case <-e.tasks.stopped:
		return 0, errStopping
	}
	q.mu.Lock()
	ticket := q.lastTicket
	q.mu.Unlock()
	return p.dropped, store.Await(e.shard, ticket)
}

// destroy deletes a queue that has been taken out of the registry. Its stored
// definition is marked, and goes last, so that a restart finishes the work.
func (q *queue) destroy(s *step, why error) {
	q.deleted.Store(true)
	q.borrowers = nil
	for len(q.consumers) > 0 {
		q.evict(s, q.consumers[0], why)
	}
	for _, c := range q.holders {
		q.takeBack(s, c, Release, true)
	}
	q.dropStaleIndexes(s.now)
	if q.depth() == 0 && q.purge == nil {
		q.erase(s)
		return
	}
	s.writeDefinition(q, true)
	q.startPurge(math.MaxUint64)
}

func (q *queue) erase(s *step) {
	if !q.def.Volatile {
		s.commit(q)
		s.write().Delete(makeKey(keyQueue, q.id), 0)
		s.write().Delete(makeKey(keyCounts, q.id), 0)
	}
}
