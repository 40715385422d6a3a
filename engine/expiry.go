package engine

// Each run knows its earliest expiry. Those in memory are swept by the queue's
// timer; for the others the store has an index by that time.

const (
	// minSweepMillis spaces out sweeps, which look at every run in memory.
	minSweepMillis = 100
	maxColdSweeps  = 64
)

func (q *queue) sweep(s *step) {
	next := int64(never)
	for r := range q.eachRun {
		if r.sweepAt <= s.now && r.body == nil {
			q.wantLoad(load{position{r.lane, r.first}, q.engine.readAheadBytes()})
		} else if r.body != nil {
			q.sweepRun(s, r)
		}
		if !r.removed {
			next = min(next, r.sweepAt)
		}
	}
	q.sweepAt = max(next, s.now+minSweepMillis)
}

// sweepRun expires what is due in a run whose body is in memory. A held
// message is left to its consumer, and looked at again if it comes back.
func (q *queue) sweepRun(s *step, r *run) {
	if r.sweepAt > s.now || q.frozen() {
		return
	}
	expiry, sweepAt := int64(never), int64(never)
	for i := 0; i < len(r.slots) && !r.removed; i++ {
		var v envelope
		if r.slots[i].state != slotGone {
			v.read(r.body.record(i))
		}
		if v.expires == 0 {
			continue
		}
		if state := r.slots[i].state; state == slotReady || state == slotBackingOff {
			if v.expires <= s.now {
				q.depart(s, r, i, reasonExpired)
			} else {
				sweepAt = min(sweepAt, v.expires)
			}
		}
		if r.slots[i].state != slotGone {
			expiry = min(expiry, v.expires)
		}
	}
	if r.sweepAt = sweepAt; r.expiry != expiry && !r.removed {
		r.expiry = expiry
		s.touch(r)
	}
}

// expireCold reads paged-out runs that hold expired messages; reading sweeps them.
func (q *queue) expireCold() error {
	entries, rest, err := q.readIndex(keyExpiry, &q.expiryFrom, q.engine.nowMillis(), maxColdSweeps)
	for _, entry := range entries {
		at := position{uint8(entry.second % laneCount), entry.third}
		q.mu.Lock()
		_, cold := q.find(at)
		busy := len(q.leaving) >= maxDepartures
		q.mu.Unlock()
		if busy {
			rest = entry.indexKey
			break
		}
		if cold && err == nil {
			err = q.read(load{at, maxSegmentBytes})
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.expiryFrom = q.expiryFrom.min(rest)
	return err
}
