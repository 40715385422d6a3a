package engine

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/wagglemq/waggle/protocol/message"
)

// collector brings messages from other shards into this one: to a queue's or
// topic's home, to the owner of a temporary queue, or one copy of a topic's
// messages for all the private subscribers here. It borrows them, and in one
// transaction publishes and accepts them, so each moves exactly once and in order.
type collector struct {
	key      collectorKey
	conn     *Conn
	consumer *Consumer
	targets  map[Address]*Target

	mu                      sync.Mutex
	working, woken, retired bool
}

// collectorKey has a shard and a queue's name, or for a feed a topic pattern.
type collectorKey struct {
	shard uint64
	name  string
}

func (k collectorKey) feed() bool { return k.shard == 0 }

const (
	collectCredit = 1024
	collectRetry  = 200 * time.Millisecond
)

// callCollector tells a queue's home that this slice has messages for it.
func (q *queue) callCollector() {
	if !q.forwarding() || q.states[slotReady] == 0 || q.called.current() || q.def.Volatile && q.def.Binding != nil ||
		slices.ContainsFunc(q.consumers, func(c *Consumer) bool { return c.collects }) {
		return
	}
	if q.called = q.engine.peerFor(q.home.Load()).session.Load(); q.called != nil {
		q.called.link.Send(append(newFrame(frameCollect), mustJSON(q.def)...))
	}
}

func (e *Engine) collect(from *peer, def definition) {
	e.startCollector(collectorKey{from.shard, def.Name}, &borrower{only: from, opening: opening{Queue: def}})
}

func (e *Engine) startCollector(key collectorKey, b *borrower) {
	k := &collector{key: key, targets: map[Address]*Target{}, working: true}
	k.conn = e.newConn(ConnOptions{Wake: k.wake})
	k.consumer = &Consumer{conn: k.conn, id: e.lastHolder.Add(1), collects: true}
	k.conn.consumers = map[*Consumer]struct{}{k.consumer: {}}
	e.peersMu.Lock()
	earlier := e.collectors[key]
	if key.feed() && (earlier != nil || e.feeds[key.name] == 0) {
		e.peersMu.Unlock()
		return
	}
	e.collectors[key] = k
	e.peersMu.Unlock()
	if earlier != nil { // the slice calls only when it has no collector, so that one has been cut off
		earlier.retire()
	}
	place, _ := e.newQueue(e.newID(), definition{Name: key.name, Volatile: true})
	e.with(place, func(s *step) {
		place.attach(k.consumer, s.now)
		e.startBorrowing(k.consumer, b)
	})
	e.tasks.spawn(k.work)
}

func (k *collector) wake() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.woken = true; !k.working {
		k.working = k.conn.engine.tasks.spawn(k.work)
	}
}

func (k *collector) retire() {
	k.mu.Lock()
	k.retired = true
	k.mu.Unlock()
	k.wake()
}

func (k *collector) work() {
	e := k.conn.engine
	for first := true; ; first = false {
		k.mu.Lock()
		k.working, k.woken = k.woken || first, false
		working, retired := k.working, k.retired
		k.mu.Unlock()
		if !working {
			return
		} else if retired || e.closing.Load() {
			break
		} else if err := k.moveSome(); err != nil {
			if a := (Address{Kind: Queue, Name: k.key.name}); CodeOf(err) == NotFound && a.Temporary() {
				e.tellPeers(frameDrop, mustJSON(a))
			} else if CodeOf(err) != Deleted {
				e.tasks.sleep(collectRetry)
			}
			break
		}
	}
	k.conn.Close()
	e.peersMu.Lock()
	defer e.peersMu.Unlock()
	if e.collectors[k.key] == k {
		delete(e.collectors, k.key)
	}
}

func (k *collector) moveSome() error {
	k.conn.Pending(nil)
	deliveries, _, err := k.consumer.Take(nil)
	if err != nil {
		return err
	}
	if len(deliveries) > 0 {
		tx, err := k.conn.Begin()
		if err != nil {
			return err
		}
		for n := range deliveries {
			tx.transfer(&deliveries[n], k.target(deliveries[n].Address))
		}
		if tx.Commit(); tx.failure != nil {
			return tx.failure
		}
	}
	k.conn.Progress(nil)
	k.consumer.Allow(k.credit(), false)
	return nil
}

// transfer moves a message as it is: its id, times and count stay.
func (t *Tx) transfer(d *Delivery, to *Target) {
	var m message.Message
	m.Locate(d.Data, d.Tail)
	it := item{
		envelope: envelope{id: d.ID, arrived: d.ArrivedMillis, expires: d.ExpiresMillis, deliverAt: d.deliverAt, flags: d.flags},
		tries:    uint16(d.Count),
	}
	t.carry(d, to, &m, &it, false)
}

func (k *collector) target(sentTo Address) *Target {
	t := &Target{address: Address{Kind: Queue, Name: k.key.name}, direct: true}
	if k.key.feed() {
		t.address, t.feed = sentTo, k.key.name
	} else if topic, relayed := strings.CutPrefix(k.key.name, relayPrefix); relayed {
		t.address = Address{Kind: Topic, Name: topic}
	}
	if known := k.targets[t.address]; known != nil {
		return known
	} else if len(k.targets) == maxCachedTargets {
		k.conn.Flush()
		clear(k.targets)
	}
	k.targets[t.address] = t
	return t
}

// credit is none while the queue or the disk is full. The messages then wait
// where they were sent, and that slice's own limit refuses further sends.
func (k *collector) credit() int64 {
	e := k.conn.engine
	if k.key.feed() {
		return collectCredit
	} else if e.writable() != nil {
		return 0
	}
	q, _ := e.lookup(Address{Kind: Queue, Name: k.key.name})
	if q == nil {
		return collectCredit
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if policy := q.policy.Load(); !policy.Overflow.sheds() && q.active != nil && q.excess(policy, 1, 1) {
		return 0
	}
	return collectCredit
}

// openFeed makes the other shards send one copy of a topic's messages here.
func (e *Engine) openFeed(topic string) {
	e.peersMu.Lock()
	e.feeds[topic]++
	e.peersMu.Unlock()
	e.startFeed(topic)
}

func (e *Engine) startFeed(topic string) {
	def := definition{Name: fmt.Sprint(feedPrefix, e.newName()), Binding: &binding{Topic: topic}, Volatile: true, Home: e.shardID}
	e.startCollector(collectorKey{name: topic}, &borrower{opening: opening{Queue: def, Create: true}})
}

func (e *Engine) closeFeed(topic string) {
	key := collectorKey{name: topic}
	e.peersMu.Lock()
	var last *collector
	if e.feeds[topic]--; e.feeds[topic] == 0 {
		last = e.collectors[key]
		delete(e.feeds, topic)
		delete(e.collectors, key)
	}
	e.peersMu.Unlock()
	if last != nil {
		last.retire()
	}
}

// tendCollectors lets stalled collectors look again, and restarts feeds that were cut off.
func (e *Engine) tendCollectors() {
	e.peersMu.Lock()
	collectors := slices.Collect(maps.Values(e.collectors))
	var lost []string
	for topic := range e.feeds {
		if e.collectors[collectorKey{name: topic}] == nil {
			lost = append(lost, topic)
		}
	}
	e.peersMu.Unlock()
	for _, k := range collectors {
		k.wake()
	}
	for _, topic := range lost {
		e.startFeed(topic)
	}
}

// closeCollectors runs once the engine's tasks have stopped.
func (e *Engine) closeCollectors() {
	e.peersMu.Lock()
	collectors := slices.Collect(maps.Values(e.collectors))
	e.peersMu.Unlock()
	for _, k := range collectors {
		k.conn.Close()
	}
}
