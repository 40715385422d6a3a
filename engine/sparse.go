package engine

import "slices"

// A run is sparse when most of its stored body is messages that have gone.
// It is then rewritten, so that one old message does not pin a whole segment.
const (
	minSparseBytes     = 4 << 10
	compactDelayMillis = 3000 // most runs are gone by then
)

func (r *run) isSparse() bool {
	return r.blobBytes > minSparseBytes && 4*(r.liveBytes+int64(r.live)*maxEnvelopeBytes) < int64(r.blobBytes)
}

func (q *queue) noteIfSparse(s *step, r *run) {
	if r.sparse || !r.isSparse() {
		return
	}
	r.sparse = true
	last := len(r.slots) - 1
	for r.slots[last].state == slotGone {
		last--
	}
	q.sparse = append(q.sparse, position{r.lane, r.first + uint64(last)})
	q.compactAt = min(q.compactAt, s.now+compactDelayMillis)
}

func (q *queue) compactSparse(s *step) {
	for _, at := range q.sparse {
		r, cold := q.lanes[at.lane].find(at.seq)
		if r != nil && r.slots[at.seq-r.first].state == slotGone {
			at.seq = r.first + uint64(slices.IndexFunc(r.slots, func(s slot) bool { return s.state != slotGone }))
		}
		if r != nil || cold {
			q.errands = append(q.errands, errand{at, true, func(s *step, r *run, _ int) {
				if r != nil && r.isSparse() {
					q.compact(s, r)
				}
			}})
		}
	}
	q.sparse, q.compactAt = nil, never
	q.runErrands(s)
}

// compact stores a body of the run's own, without the messages that have gone.
func (q *queue) compact(s *step, r *run) {
	if int(r.live) < len(r.slots) {
		q.replaceBody(r, func(_ int, encoded []byte) []byte { return encoded })
	}
	r.sparse = false
	s.storeBody(r)
}

func (q *queue) replaceBody(r *run, content func(i int, encoded []byte) []byte) {
	_, tailBytes := r.tail()
	body := r.body.rewrite(int(r.liveBytes-tailBytes)+int(r.live)*minEnvelopeBytes, func(i int, encoded []byte) []byte {
		if r.slots[i].state == slotGone {
			return nil
		}
		return content(i, encoded)
	})
	q.dropBody(r)
	q.attachBody(r, body)
}
