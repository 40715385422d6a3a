package engine

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const (
	housekeepingInterval = time.Second
	// queuesPerInterval spaces out the looks at queues without consumers, where nothing
	// is urgent. To look at 100,000 every second would take a tenth of a core.
	queuesPerInterval = 10_000
	// A subscriber is named in the log once this much waits for it, or once it
	// has taken nothing for this long.
	slowSubscriberBytes  = 64 << 20
	slowSubscriberMillis = 30_000
	// passingSliceIdleMillis is how long an empty slice that only forwards is kept.
	passingSliceIdleMillis = 30_000
)

func (e *Engine) keepHouse() {
	ticks := time.NewTicker(housekeepingInterval)
	defer ticks.Stop()
	for failed, skipped := e.shard.Failed(), int64(0); ; {
		select {
		case <-e.tasks.stopped:
			return
		case <-failed:
			for _, c := range e.allConns() {
				c.end(e.whyStopped())
			}
			return
		case <-ticks.C:
		}
		now := e.nowMillis()
		e.checkLogins()
		for _, c := range e.allConns() {
			if c.mu.TryLock() { // a busy connection has not abandoned anything
				c.expireTransactions(now)
				c.mu.Unlock()
			}
		}
		if skipped++; skipped*queuesPerInterval >= e.queueCount.Load() {
			skipped = 0
			for _, q := range e.allQueues() {
				e.lookAfter(q, now)
			}
		} else {
			for q := range e.consumed.Range {
				e.lookAfter(q.(*queue), now)
			}
		}
		e.forgetIdle(now)
		e.tendCollectors()
	}
}

func (e *Engine) checkLogins() {
	for _, c := range e.allConns() {
		if c.identity == nil {
			continue
		}
		if err := c.identity.Check(); err != nil {
			c.end(Errorf(Unauthorized, "%v", err))
		}
	}
}

func (e *Engine) lookAfter(q *queue, now int64) {
	q.mu.Lock()
	idle := q.idle(now)
	busy := q.active != nil && (len(q.consumers) > 0 && (q.depth() > 0 || e.cluster != nil) || len(q.indexes) > 0 || q.deadline() <= now)
	if q.active != nil && !busy && q.depth() == 0 && len(q.holders) == 0 && !q.working && len(q.errands) == 0 &&
		len(q.borrowers) == 0 && now-q.lastRefusalAt > passingSliceIdleMillis && !q.deleted.Load() {
		q.active = nil
	}
	q.mu.Unlock()
	if busy {
		e.with(q, func(s *step) {
			q.dropStaleIndexes(now)
			q.reportSlowSubscriber(now)
			q.evictHungConsumers(s)
		})
	}
	if idle {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.deleteQueue(q, func() bool { return q.idle(now) })
	}
}

// idle reports whether an auto-created queue should go. One with messages never does.
func (q *queue) idle(now int64) bool {
	if q.declared || q.paused || q.owner != nil || q.def.Binding != nil || q.depth() > 0 {
		return false
	}
	after := q.policy.Load().AutoDeleteAfter.Milliseconds()
	if q.def.Volatile || isHiddenName(q.def.Name) {
		after = passingSliceIdleMillis
	}
	if after == 0 || now-q.lastUsed < after {
		return false
	} else if q.active == nil {
		return true
	}
	for _, c := range q.holders {
		if !c.collects || c.held > 0 {
			return false
		}
	}
	return true
}

func (q *queue) reportSlowSubscriber(now int64) {
	if q.def.Binding == nil || q.states[slotReady] == 0 || q.paused {
		q.reportedSlow = false
		return
	}
	slow := q.bytes > slowSubscriberBytes || now-max(q.lastDelivery, q.oldest()) > slowSubscriberMillis
	for _, c := range q.consumers {
		if slow && !q.reportedSlow && c.conn != nil && c.keepsGroups() {
			info := &c.conn.info
			q.engine.log.Warn("a subscriber is not keeping up; its messages wait on disk", "topic", q.def.Binding.Topic,
				"subscription", q.def.Name, "client", info.Remote, "client_id", info.ClientID, "user", info.User,
				"messages", q.depth(), "bytes", q.bytes)
		}
	}
	q.reportedSlow = q.reportedSlow || slow
}

func (q *queue) evictHungConsumers(s *step) {
	limit := q.policy.Load().AckTimeout
	if limit == 0 {
		return
	}
	for _, c := range slices.Clone(q.consumers) {
		if c.conn != nil && c.keepsGroups() && s.now-q.oldestHeld(c, false) > limit.Milliseconds()+stampMillis {
			q.evict(s, c, Errorf(Evicted, "the consumer held a message of %s for over %v without acknowledging it, "+
				"so its messages were taken back; acknowledge sooner, or raise the acknowledgement time-out", q.description(), limit))
		}
	}
}

// oldestHeld returns since when a consumer has had a message, or never.
func (q *queue) oldestHeld(c *Consumer, enlistedToo bool) int64 {
	oldest := int64(never)
	for ref := range q.heldBy(c) {
		if !enlistedToo && ref.state() != slotHeld {
			continue
		} else if ref.loan != nil {
			oldest = min(oldest, ref.loan.since)
		} else {
			oldest = min(oldest, q.engine.unstamp(ref.run.slots[ref.index].since))
		}
	}
	return oldest
}

// forgetIdle drops the topics and duplicate windows that nobody uses.
func (e *Engine) forgetIdle(now int64) {
	unused := func(t *topic) bool {
		after := t.policy.Load().AutoDeleteAfter.Milliseconds()
		if strings.HasPrefix(t.name, tempTopicPrefix) {
			after = passingSliceIdleMillis
		}
		return after > 0 && now-t.lastUsed.Load() >= after && !t.declared && t.owner == nil && len(e.bindings[t.name]) == 0
	}
	var topics []*topic
	e.mu.RLock()
	for _, t := range e.topics {
		if unused(t) {
			topics = append(topics, t)
		}
	}
	windows := len(e.windows)
	e.mu.RUnlock()
	if len(topics) == 0 && windows == 0 {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, t := range topics {
		if unused(t) && !t.deleted.Load() {
			e.deleteTopic(t.name)
		}
	}
	for _, w := range e.windows {
		e.dropWindow(w, func() bool { return w.loaded && now-w.lastUsed > windowIdleMillis && !w.address.Temporary() })
	}
}

// relieveMemory pages out, largest queues first, until the engine is well within its budget.
func (e *Engine) relieveMemory() {
	if e.relieving.Swap(true) {
		return
	}
	e.tasks.spawn(func() {
		defer e.relieving.Store(false)
		type resident struct {
			queue *queue
			bytes int64
		}
		var residents []resident
		for _, q := range e.allQueues() {
			q.mu.Lock()
			if q.residentBytes > 0 {
				residents = append(residents, resident{q, q.residentBytes})
			}
			q.mu.Unlock()
		}
		slices.SortFunc(residents, func(a, b resident) int { return cmp.Compare(b.bytes, a.bytes) })
		for _, aheadBytes := range [...]int64{maxSegmentBytes, 0} {
			for _, r := range residents {
				if e.memory.Load() < e.memoryBudget()*3/4 {
					return
				}
				e.shard.Throttle()
				e.with(r.queue, func(s *step) { r.queue.trim(s, aheadBytes) })
			}
		}
		e.tasks.sleep(10 * time.Millisecond) // what is left is held, and trying again at once would only spin
	})
}
