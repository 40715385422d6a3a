package engine

// excess reports whether the queue, with this much more, would be over a limit.
// Messages that are leaving no longer count.
func (q *queue) excess(policy *Policy, messages, bytes int64) bool {
	if policy.MaxDepth > 0 && q.depth()-q.states[slotLeaving]+messages > policy.MaxDepth {
		return true
	}
	if policy.MaxBytes == 0 || q.bytes+bytes <= policy.MaxBytes {
		return false
	}
	for _, d := range q.leaving {
		bytes -= int64(d.run.slots[d.index].size)
	}
	return q.bytes+bytes > policy.MaxBytes
}

func (q *queue) fullError(policy *Policy, messages int64) error {
	what := q.description()
	if policy.MaxDepth > 0 && q.depth()-q.states[slotLeaving]+messages > policy.MaxDepth {
		return Errorf(LimitExceeded, "%s is full: it holds %d messages and its max_depth is %d; consume some, or raise the limit",
			what, q.depth(), policy.MaxDepth)
	}
	return Errorf(LimitExceeded, "%s is full: it holds %d bytes and its max_bytes is %d; consume some, or raise the limit",
		what, q.bytes, policy.MaxBytes)
}

func (o Overflow) sheds() bool { return o == DropOldest || o == DeadLetterOldest }

// shed applies the policies that take messages from a queue that holds too much.
func (d *dispatcher) shed(policy *Policy) {
	q := d.q
	if limit := policy.SubscriberBacklogBytes; q.def.Volatile && q.def.Binding != nil && limit > 0 && q.bytes > limit {
		for len(q.consumers) > 0 {
			q.evict(d.s, q.consumers[0], Errorf(Evicted, "the subscriber to topic %s fell more than %d bytes behind and was closed; "+
				"read faster, subscribe durably, or raise the topic's subscriber backlog", q.def.Binding.Topic, limit))
			d.again = true
		}
	}
	if !policy.Overflow.sheds() || !q.excess(policy, 0, 0) {
		return
	}
	if q.janitor == nil {
		q.janitor = &scan{}
	}
	for q.excess(policy, 0, 0) && len(q.leaving) < maxDepartures {
		var oldest *run
		var index int
		for priority, l := range q.eachLane {
			r, i, result := d.nextIn(nil, q.janitor, priority, l)
			if result == pending {
				return
			} else if result == found && (oldest == nil || r.first < oldest.first) {
				oldest, index = r, i
			}
		}
		if oldest == nil || !q.excess(policy, 0, 0) {
			return
		} else if policy.Overflow == DropOldest {
			q.remove(d.s, oldest, index, &q.counters.Dropped)
		} else {
			q.depart(d.s, oldest, index, reasonOverflow)
		}
	}
}
