package engine

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/wagglemq/waggle/engine/api"
	"github.com/wagglemq/waggle/engine/record"
)

const (
	housekeepingInterval = time.Second
	// queuesPerInterval limits how many queues without consumers are checked each second. Nothing is
	// urgent there, and checking 100,000 every second would take a tenth of a core.
	queuesPerInterval = 10_000
	// A subscriber is named in the log once this much waits for it, or once it
	// has taken nothing for this long.
	slowSubscriberBytes  = 64 << 20
	slowSubscriberMillis = 30_000
	// transientIdleMillis is how long an empty volatile or hidden queue is kept.
	transientIdleMillis = 30_000
)

func (e *Engine) runHousekeeping() {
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
				c.expireOwnerWaits(now)
				c.mu.Unlock()
			}
		}
		skipped++
		if skipped*queuesPerInterval >= e.queueCount.Load() {
			skipped = 0
			for _, q := range e.allQueues() {
				e.maintain(q, now)
			}
		} else {
			for q := range e.consumed.Range {
				e.maintain(q.(*queue), now)
			}
		}
		e.forgetIdle(now)
		e.wakeForwarders()
		e.relieveMemory()
		e.reviewBranches()
		e.reviewSessions(now)
		e.sweepRetainedIfDue(now)
		e.trimHistory(now)
		e.findQueuesForWildcards(now)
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

func (e *Engine) maintain(q *queue, now int64) {
	q.mu.Lock()
	idle := q.idle(now)
	if q.active != nil {
		q.expireReservations(now)
	}
	busy := q.active != nil && (len(q.consumers) > 0 && (q.depth() > 0 || e.cluster != nil) || len(q.indexes) > 0 || q.deadline() <= now)
	if q.active != nil && !busy && q.depth() == 0 && len(q.consumersByID) == 0 && !q.working && len(q.deferred) == 0 && q.dispatchesDue == 0 &&
		len(q.consumerShards) == 0 && len(q.reservations) == 0 && now-q.lastRefusalAt > transientIdleMillis && !q.deleted.Load() {
		q.active = nil
	}
	q.mu.Unlock()
	if busy {
		e.updateQueue(q, func(u *update) {
			q.wakeAll() // no event says that a link to another shard has come back
			q.dropStaleIndexes(now)
			q.reportSlowSubscriber(now)
			q.evictHungConsumers(u)
		})
	}
	if idle {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.deleteQueue(q, func() bool { return q.idle(now) }) && q.ownable && !q.forwarding() && !q.isSessionQueue() {
			e.events.destination(eventDeleted, q.address())
		}
	}
}

// idle reports whether an auto-created queue is due to be deleted. A queue with messages never is.
func (q *queue) idle(now int64) bool {
	if q.permanent || q.paused || q.conn != nil || q.def.Binding != nil || q.depth() > 0 {
		return false
	}
	after := q.policy.Load().AutoDeleteAfter.Milliseconds()
	if q.def.Volatile || api.IsHiddenName(q.def.Name) {
		after = transientIdleMillis
	}
	if after == 0 || now-max(q.lastUsed, q.sentDirectAt.Load()) < after {
		return false
	} else if q.active == nil {
		return true
	}
	for _, c := range q.consumersByID {
		if !c.isForwarder() || c.unacked > 0 {
			return false
		}
	}
	return true
}

func (q *queue) reportSlowSubscriber(now int64) {
	if q.def.Binding == nil || q.byStatus[statusReady] == 0 || q.paused {
		q.reportedSlow = false
		return
	}
	slow := q.bytes > slowSubscriberBytes || now-max(q.lastDelivery, q.oldest()) > slowSubscriberMillis
	for _, c := range q.consumers {
		if slow && !q.reportedSlow && c.conn != nil && c.isClient() {
			info := c.conn.Info()
			q.engine.log.Warn("a subscriber is not keeping up; its messages wait on disk", "topic", q.def.Binding.Topic,
				"subscription", q.def.Name, "client", info.Remote, "client_id", info.ClientID, "user", info.User,
				"messages", q.depth(), "bytes", q.bytes)
		}
	}
	q.reportedSlow = q.reportedSlow || slow
}

func (q *queue) evictHungConsumers(u *update) {
	limit := q.policy.Load().AckTimeout
	if limit == 0 {
		return
	}
	for c, oldest := range q.oldestUnacked(false) {
		if !c.closed && c.conn != nil && c.isClient() && u.now-oldest > limit.Milliseconds()+stampMillis {
			q.evict(u, c, Errorf(Evicted, "the consumer held a message of %s for over %v without acknowledging it, "+
				"so its messages were taken back; acknowledge sooner, or raise the acknowledgement time-out", q.description(), limit))
		}
	}
}

// oldestUnacked returns, for each consumer that has unacknowledged messages, when the oldest was delivered.
func (q *queue) oldestUnacked(inTransactionToo bool) map[*Consumer]int64 {
	oldest := map[*Consumer]int64{}
	note := func(ref Ref) {
		state := ref.status()
		if state == statusUnacked || state == statusInTransaction && inTransactionToo {
			oldest[ref.consumer] = min(cmp.Or(oldest[ref.consumer], never), ref.since())
		}
	}
	for _, c := range q.consumers {
		if c.fetcher != nil {
			for rd := range c.fetcher.deliveries {
				note(Ref{consumer: c, remote: rd})
			}
		}
	}
	for pg := range q.eachPage {
		for i := 0; pg.pinned() && i < len(pg.messages); i++ {
			if c := q.consumersByID[pg.messages[i].consumer]; c != nil {
				note(Ref{consumer: c, page: pg, index: uint16(i)})
			}
		}
	}
	return oldest
}

// mayForget reports whether nothing but its use keeps a topic. The caller holds e.mu.
func (e *Engine) mayForget(t *topic) bool {
	return !t.declared && t.conn == nil && len(e.bindings[t.name]) == 0
}

// topicBytes is about what a topic takes in memory, with its policy and its routes.
const topicBytes = 512

// forgetTopicsIfCrowded deletes the older half of the topics that would be deleted for being idle, before their
// time. So a client with a topic for each of a million things fills neither the memory nor the limit on destinations.
func (e *Engine) forgetTopicsIfCrowded() {
	room := min(int(e.memoryBytes/4/topicBytes), e.Limits().Destinations/2)
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.topics) < max(room, e.topicsKept+room/2) {
		e.topicsKept = min(e.topicsKept, len(e.topics))
		return
	}
	var idle []*topic
	for _, t := range e.topics {
		if e.mayForget(t) && t.policy.Load().AutoDeleteAfter > 0 {
			idle = append(idle, t)
		}
	}
	slices.SortFunc(idle, func(a, b *topic) int { return cmp.Compare(a.lastUsed.Load(), b.lastUsed.Load()) })
	for _, t := range idle[:max(len(idle)-room/2, 0)] {
		e.deleteTopic(t.name)
	}
	e.topicsKept = len(e.topics)
}

// forgetIdle drops from memory the topics and dedup caches that nobody uses.
func (e *Engine) forgetIdle(now int64) {
	unused := func(t *topic) bool {
		after := t.policy.Load().AutoDeleteAfter.Milliseconds()
		if strings.HasPrefix(t.name, api.TempTopicPrefix) {
			after = transientIdleMillis
		}
		return after > 0 && now-t.lastUsed.Load() >= after && e.mayForget(t)
	}
	var topics []*topic
	e.mu.RLock()
	for _, t := range e.topics {
		if unused(t) {
			topics = append(topics, t)
		}
	}
	caches := len(e.dedupCaches)
	e.mu.RUnlock()
	if len(topics) == 0 && caches == 0 {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, t := range topics {
		if unused(t) && !t.deleted.Load() {
			e.deleteTopic(t.name)
		}
	}
	for _, cache := range e.dedupCaches {
		e.dropDedupCache(cache, func() bool { return cache.loaded && now-cache.lastUsed > dedupIdleMillis && !cache.address.Temporary() })
	}
}

// reclaimMemory pages out, largest queues first, until the engine is well within its budget.
func (e *Engine) reclaimMemory() {
	if e.reclaiming.Swap(true) {
		return
	}
	e.tasks.spawn(func() {
		defer e.reclaiming.Store(false)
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
		for _, aheadBytes := range [...]int64{record.MaxSegmentBytes, 0} {
			for _, r := range residents {
				if e.residentBytes.Load() < e.memoryBudget()*3/4 {
					return
				}
				e.shard.Throttle()
				e.updateQueue(r.queue, func(u *update) { r.queue.trim(u, aheadBytes) })
			}
		}
		// What is left cannot be paged out now, so trying again at once would only spin.
		e.tasks.sleep(10 * time.Millisecond)
	})
}
