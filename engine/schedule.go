package engine

// A scheduled run lives only in the store, ordered by its time, so a million
// of them cost no memory. When it is due it joins the end of its lane.

const maxPromotions = 512

func (q *queue) scheduledKey(durable bool, at indexKey) []byte {
	return makeKey(kindFor(keyScheduled, durable), q.id, uint64(at.time), at.second, 0)
}

func (q *queue) schedule(s *step, r *run, due int64) {
	if r.blob == 0 {
		r.blob, r.blobBytes = s.writeSegment(r.body, false), uint32(len(r.body.data))
	}
	// One that would expire first is promoted then, only to expire.
	at := indexKey{time: min(due, r.expiry), second: q.nextSeq}
	q.nextSeq++
	s.scratch = r.encode(s.scratch[:0], s.engine.epoch)
	s.write().Set(q.scheduledKey(r.durable, at), s.scratch)
	q.countScheduled(r, 1)
	q.dueFrom = q.dueFrom.min(at)
}

func (q *queue) countScheduled(r *run, sign int64) {
	q.scheduled += sign * int64(r.live)
	if r.durable {
		q.durableScheduled += sign * int64(r.live)
		q.countsDirty = true
	}
}

func (q *queue) promote() error {
	until := q.engine.nowMillis()
	if q.forwarding() {
		until = never - 1 // the home keeps the schedule
	}
	entries, rest, err := q.readIndex(keyScheduled, &q.dueFrom, until, maxPromotions)
	if err != nil {
		return err
	}
	return q.unschedule(entries, func(*step) { q.dueFrom = q.dueFrom.min(rest) }, func(s *step, r *run) { q.enqueue(s, r) })
}

// unschedule takes runs off the schedule and hands each to then.
func (q *queue) unschedule(entries []indexEntry, first func(*step), then func(*step, *run)) (err error) {
	runs := make([]*run, len(entries))
	for n, entry := range entries {
		if runs[n], err = decodeRun(entry.value, q.engine.epoch); err != nil {
			return err
		}
	}
	q.engine.shard.Throttle()
	q.engine.with(q, func(s *step) {
		first(s)
		for n, r := range runs {
			r.queue, r.stored, r.indexedExpiry = q, false, never
			s.write().Delete(q.scheduledKey(entries[n].durable, entries[n].indexKey), 0)
			q.countScheduled(r, -1)
			s.exposing = append(s.exposing, r)
			then(s, r)
		}
	})
	return nil
}

// scheduleCursor takes an operator's job through the schedule, once it has seen the lanes.
type scheduleCursor struct {
	consumer *Consumer
	from     indexKey
	previews []preview // for a browser
}

// preview is a scheduled message in a copy of its run that belongs to no queue.
type preview struct {
	run   *run
	index int
}

const maxPreviewRuns = 8

func (c *scheduleCursor) next(q *queue) (*run, int, finding) {
	if len(c.previews) > 0 {
		return c.previews[0].run, c.previews[0].index, found
	} else if q.scheduled == 0 || c.from == noIndexKey && q.previewFor != c.consumer {
		return nil, 0, nothing
	} else if q.previewFor == nil {
		q.previewFor = c.consumer
	}
	return nil, 0, pending
}

// preview shows a browser some scheduled messages. For a job that takes
// messages, it moves the runs with a match into their lanes, marked early.
func (q *queue) preview(c *Consumer) error {
	e := q.engine
	entries, rest, err := q.readIndex(keyScheduled, &c.schedule.from, never-1, maxPreviewRuns)
	if err != nil {
		return err
	}
	runs := make([]*run, len(entries))
	for n, entry := range entries {
		r, err := decodeRun(entry.value, e.epoch)
		if err != nil {
			return err
		} else if r.body, err = e.readSegment(r.blob); err != nil {
			return err
		} else if runs[n], err = r, r.fits(r.body); err != nil {
			return err
		}
	}
	var matching []indexEntry
	var previews []preview
	e.with(q, func(s *step) {
		for n, r := range runs {
			before := len(previews)
			for i := range r.slots {
				var v envelope
				if r.slots[i].state == slotReady && c.wants(s, r, &v, v.read(r.body.record(i)), i) {
					r.slots[i].size = uint32(r.body.size(i))
					previews = append(previews, preview{r, i})
				}
			}
			if len(previews) > before && !c.browser {
				matching = append(matching, entries[n])
			}
		}
	})
	return q.unschedule(matching, func(*step) {
		if q.previewFor, c.schedule.from = nil, rest; c.browser {
			c.schedule.previews = previews
		}
	}, func(s *step, r *run) {
		if r.early = true; r.hasLastValue() {
			r.extra.lastValue = digest{} // it must not replace the current value before its time
		}
		q.enqueue(s, r)
	})
}
