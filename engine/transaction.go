package engine

import (
	"slices"
	"time"

	"github.com/wagglemq/waggle/protocol/message"
)

// Tx is a set of sends and settlements that happen together or not at all.
//
// Its sends wait as parcels, in the store once they are many. The commit is
// one batch of small records that point to them; a restart deletes what was
// only staged.
type Tx struct {
	conn *Conn
	id   uint64

	// The rest is under conn.mu.
	parcels       []*parcel
	settlements   []settlement
	sends, bytes  int64
	unstagedBytes int
	unstagedFrom  int
	since         time.Time
	lastUsed      int64
	commitOp      Op
	err           error // why it takes no more work
	failure       error // why its commit failed
	spoiled       error // why it must be
}

const (
	maxUnstagedBytes = 512 << 10
	// maxAbsorbLookBack is how many queues a transaction can feed in turn and still fill whole segments.
	maxAbsorbLookBack = 8
)

// Begin opens a transaction.
func (c *Conn) Begin() (*Tx, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, c.closedError()
	} else if limit := c.engine.Limits().Transactions; len(c.transactions) >= limit {
		return nil, Errorf(LimitExceeded, "the connection has its limit of %d open transactions; end some, or raise the limit", limit)
	}
	t := &Tx{conn: c, id: c.engine.newID()}
	if c.transactions == nil {
		c.transactions = map[*Tx]struct{}{}
	}
	c.transactions[t] = struct{}{}
	return t, nil
}

// Settle applies outcome at commit, and onRollback (Fail or Keep) otherwise.
// Until then the message stays held, even if its consumer closes.
func (t *Tx) Settle(ref Ref, outcome, onRollback Outcome) { t.conn.settle(ref, outcome, onRollback, t) }

// Move sends a held message on, with m (d's message, edited or not, Tail
// included) as its content and its delivery count reset. With keep it is a copy
// under a new id, and the caller settles d; otherwise d is accepted at commit
// and released on rollback.
func (t *Tx) Move(d *Delivery, to *Target, m *message.Message, keep bool) {
	e := t.conn.engine
	it := item{envelope: envelope{id: d.ID, arrived: e.nowMillis(), expires: d.ExpiresMillis, deliverAt: d.deliverAt, flags: d.flags | flagMoved}}
	if keep {
		it.id = t.conn.newMessageID()
	}
	t.carry(d, to, m, &it, keep)
}

func (t *Tx) carry(d *Delivery, to *Target, m *message.Message, it *item, keep bool) {
	c := t.conn
	if !keep {
		t.Settle(d.Ref, Accept, Release)
	}
	err := c.engine.refresh(to)
	if err == nil {
		routing := m.Routing(to.policy().LastValueKey)
		if it.takeKeys(&routing, to.policy()); to.feed != "" {
			it.duplicate = digest{} // the publisher's shard has checked
		}
		err = c.takeContent(it, m)
	}
	if err != nil {
		t.spoil(err)
		return
	}
	c.drafts.add(to, t, it)
}

// Commit ends the transaction. If the operation fails, it was rolled back.
func (t *Tx) Commit() Op {
	c := t.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flush()
	if t.spoiled != nil {
		t.abort(t.spoiled)
	}
	c.lastOp++
	t.commitOp = c.lastOp
	c.flushWith(t)
	return t.commitOp
}

// Rollback ends the transaction; its messages are back in place on return.
func (t *Tx) Rollback() {
	c := t.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flush(); t.commitOp == 0 {
		t.abort(Errorf(TransactionFailed, "the transaction was rolled back"))
		t.end()
	}
}

func (t *Tx) spoil(why error) {
	t.conn.mu.Lock()
	defer t.conn.mu.Unlock()
	t.spoilLocked(why)
}

func (t *Tx) spoilLocked(why error) {
	if t.spoiled == nil {
		t.spoiled = why
	}
}

func (t *Tx) use(now int64) {
	if t.lastUsed == 0 {
		t.since = time.UnixMilli(now)
	}
	t.lastUsed = now
}

func (t *Tx) enlist(st settlement, now int64) {
	t.use(now)
	t.settlements = append(t.settlements, st)
}

func (t *Tx) add(p *parcel) {
	e := t.conn.engine
	if t.err != nil || t.spoiled != nil {
		e.discard(p)
		return
	}
	t.use(e.nowMillis())
	t.sends, t.bytes, t.unstagedBytes = t.sends+int64(p.count), t.bytes+p.bytes, t.unstagedBytes+len(p.body.data)
	if !t.absorb(p) {
		t.parcels = append(t.parcels, p)
	}
	if t.unstagedBytes <= maxUnstagedBytes {
		return
	} else if err := e.writable(); err != nil {
		t.spoilLocked(err)
		return
	}
	s := e.begin()
	for _, waiting := range t.parcels[t.unstagedFrom:] {
		waiting.stage(s)
	}
	s.finish()
	t.unstagedFrom, t.unstagedBytes = len(t.parcels), 0
}

// absorb adds a parcel to an earlier one, if it overtakes nothing that could reach the same queue.
func (t *Tx) absorb(p *parcel) bool {
	plain := func(p *parcel) bool { return p.to.address.Kind == Queue && len(p.to.diverts) == 0 }
	for _, earlier := range slices.Backward(t.parcels[max(0, len(t.parcels)-maxAbsorbLookBack):]) {
		if earlier.to.address == p.to.address && earlier.lane == p.lane {
			return earlier.absorb(p)
		} else if !plain(earlier) || !plain(p) {
			break
		}
	}
	return false
}

// abort undoes the transaction's work. Whatever the client adds later is undone at once.
func (t *Tx) abort(why error) {
	defer crashOnPanic()
	if t.err != nil {
		return
	}
	if t.err = why; CodeOf(why) != TransactionTimeout && CodeOf(why) != TransactionFailed {
		t.err = Errorf(CodeOf(why), "the transaction was rolled back: %v", why)
	}
	c := t.conn
	s := c.engine.begin()
	for _, p := range t.parcels {
		p.discard(s)
	}
	for n, st := range t.settlements {
		if n == 0 || st.ref.consumer != t.settlements[n-1].ref.consumer {
			s.queues = append(s.queues, st.ref.consumer.queue)
		}
	}
	s.lock()
	for _, st := range t.settlements {
		if st.ref.state() == slotEnlisted {
			st.ref.consumer.queue.settle(s, st.ref, st.onRollback)
		}
	}
	c.ticket = max(c.ticket, s.finish())
	t.parcels, t.settlements = nil, nil
}

func (t *Tx) end() {
	t.parcels, t.settlements = nil, nil
	if t.err == nil {
		t.err = Errorf(TransactionFailed, "the transaction has ended")
	}
	delete(t.conn.transactions, t)
}

func (t *Tx) holdsWork() bool { return len(t.parcels) > 0 || len(t.settlements) > 0 }

// expireTransactions rolls back those that hold work and were left alone for too long.
func (c *Conn) expireTransactions(now int64) {
	limit := c.engine.Limits().TransactionTimeout
	for t := range c.transactions {
		if t.holdsWork() && t.commitOp == 0 && now-t.lastUsed >= limit.Milliseconds() {
			c.engine.log.Warn("rolling back an abandoned transaction", "client", c.info.Remote, "user", c.info.User, "idle", limit)
			t.timeOut(Errorf(TransactionTimeout, "the transaction was left alone for %v and has been rolled back; "+
				"commit sooner, or raise the transaction time-out", limit))
		}
	}
}

// timeOut also closes the consumers that a rollback leaves the messages with.
// Their client believes them acknowledged, so they would stay held for ever.
func (t *Tx) timeOut(why error) {
	keepers := map[*Consumer]struct{}{}
	for _, st := range t.settlements {
		if st.onRollback == Keep {
			keepers[st.ref.consumer] = struct{}{}
		}
	}
	t.abort(why)
	for c := range keepers {
		c.queue.engine.with(c.queue, func(s *step) {
			if !c.closed {
				c.queue.evict(s, c, why)
			}
		})
	}
}
