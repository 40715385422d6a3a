package engine

import (
	"cmp"
	"encoding/binary"
	"hash/fnv"

	"github.com/wagglemq/waggle/protocol/message"
)

// Send takes a parsed message, in tx if that is not nil. The caller may reuse
// *m at once, but m.Data must stay unchanged until Flush. The result comes
// through Progress: in a transaction once staged, else once durable. A
// refused send dooms its transaction. Every other call that depends on order flushes first.
func (c *Conn) Send(to *Target, m *message.Message, tx *Tx) Op {
	c.lastOp++
	it := item{op: c.lastOp}
	tail := m.Tail
	if err := c.prepare(&it, to, m); err != nil {
		c.refused = append(c.refused, Failure{it.op, err})
		if tx != nil {
			tx.spoil(err)
		}
	} else {
		c.drafts.add(to, tx, &it)
	}
	if spool, spooled := tail.(*Spool); spooled {
		spool.Discard() // unless the send has kept it
	}
	return it.op
}

func (c *Conn) prepare(it *item, to *Target, m *message.Message) error {
	e := c.engine
	if err := e.refresh(to); err != nil {
		return err
	}
	if hook := c.hooks.Send; hook != nil {
		if err := hook(&c.info, to.address, m); err != nil {
			return refusal(err)
		}
	}
	if c.sendMillis == 0 {
		c.sendMillis = e.nowMillis()
	}
	now, policy := c.sendMillis, to.policy()
	routing := m.Routing(policy.LastValueKey)
	it.id, it.arrived = c.newMessageID(), now
	if c.stringHeaders {
		it.flags |= flagStringHeaders
	}
	it.takeTimes(m, &routing, policy)
	it.takeKeys(&routing, policy)
	if err := c.takeContent(it, m); err != nil {
		return err
	}
	if user := c.info.User; user != "" && string(routing.UserID) != user {
		var stored message.Message
		stored.Locate(it.data, nil)
		it.data = stored.AppendEdited(make([]byte, 0, len(it.data)+len(user)+32), message.Edit{UserID: user})
	}
	return nil
}

// idBlock is how many message ids a connection takes at once. With one at a time,
// the counter passed from core to core for every message of every queue.
const idBlock = 64

func (c *Conn) newMessageID() (id MessageID) {
	if c.idsLeft == 0 {
		c.nextID, c.idsLeft = c.engine.newIDs(idBlock), idBlock
	}
	binary.BigEndian.PutUint64(id[:], c.engine.shardID)
	binary.BigEndian.PutUint64(id[8:], c.nextID)
	c.nextID, c.idsLeft = c.nextID+1, c.idsLeft-1
	return id
}

// latestMillis keeps a client's time clear of never and of overflow.
const latestMillis = 1 << 60

func (it *item) takeTimes(m *message.Message, routing *message.Routing, policy *Policy) {
	now := it.arrived
	if ttl := cmp.Or(int64(m.TTLMillis), policy.DefaultTTL.Milliseconds()); routing.ExpiresMillis > 0 {
		it.expires = min(routing.ExpiresMillis, latestMillis)
	} else if ttl > 0 {
		it.expires = now + ttl
	}
	if due := cmp.Or(routing.DeliverAtMillis, now+min(routing.DelayMillis, latestMillis)); due > now {
		it.deliverAt = min(due, latestMillis)
	}
}

func (it *item) takeKeys(routing *message.Routing, policy *Policy) {
	if len(routing.GroupID) > 0 {
		hash := fnv.New64a()
		_, _ = hash.Write(routing.GroupID)
		if it.group = max(hash.Sum64(), 1); routing.GroupEnd {
			it.flags |= flagGroupEnd
		}
	}
	if it.flags&flagMoved != 0 {
		return
	}
	if len(routing.DuplicateID) > 0 && policy.DuplicateWindow > 0 {
		it.duplicate = digestOf(routing.DuplicateID)
	}
	if routing.LastValue != nil {
		it.lastValue = digestOf(routing.LastValue)
	}
}

func (c *Conn) takeContent(it *item, m *message.Message) (err error) {
	if err := c.engine.checkSize(m.Size()); err != nil {
		return err
	}
	it.data, it.lane, it.durable = m.Data, m.Priority, m.Durable
	if size := m.StoredSize(); size != len(m.Data) {
		it.data = m.AppendStored(make([]byte, 0, size))
	}
	if m.Tail != nil && m.Tail.Size() > 0 {
		it.tail, err = c.keepTail(m.Tail, m.Durable)
	}
	return err
}
