package engine

import (
	"github.com/wagglemq/waggle/protocol/message"
	"github.com/wagglemq/waggle/store"
)

// Delivery is a message on its way to a consumer.
type Delivery struct {
	Ref Ref
	// Data and Tail are the encoded message. Data is shared and never changes.
	// Tail is nil but for large messages, and readable until Ref is settled.
	Data []byte
	Tail message.Tail
	ID   MessageID
	// Sequence is its place in its slice of the queue, and the same in a redelivery.
	// It tells apart the copies that diverts make of one message.
	Sequence uint64
	// Address is where it was sent: the real topic, under a wildcard.
	Address Address
	Node    string
	// Count is the number of earlier deliveries that failed or may have happened.
	Count         uint32
	InFlight      bool // for an operator's browser: a consumer holds it
	StringHeaders bool // it came from a protocol whose properties are strings
	flags         uint8
	ArrivedMillis int64
	ExpiresMillis int64 // 0 for never
	deliverAt     int64
}

// Take appends the deliveries that are ready, about 256 KiB at most. If more
// follow, the consumer turns up in Pending again. drained means that these end
// a drain: the credit is now zero. An error means that the engine has closed
// the consumer and taken back all that it held.
func (c *Consumer) Take(deliveries []Delivery) (_ []Delivery, drained bool, err error) {
	defer crashOnPanic()
	q := c.queue
	s := q.engine.beginOn(q)
	// Taking uses credit that the outbox had used already, so only a full outbox makes room.
	makesRoom := c.outboxBytes >= maxOutboxBytes || !c.plain()
	taken, rest := c.outbox, c.spare
	if count := int(c.allowed); count < len(taken) { // a browser whose credit shrank
		taken, rest = taken[:count], append(rest, taken[count:]...)
	}
	c.outbox, c.outboxBytes = rest, int64(len(rest))*handoverBytes
	c.allowed -= int64(len(taken))
	c.delivered += int64(len(taken))
	drained, err, c.drained = c.drained, c.err, false
	first := len(deliveries)
	for n := range taken {
		deliveries = append(deliveries, Delivery{})
		d := &deliveries[first+n]
		d.Ref, d.Node = taken[n].ref(c), q.engine.node
		if tail, size := taken[n].tail(); tail != 0 {
			d.Tail = taken[n].reader(q.engine, tail, size)
		}
	}
	if makesRoom {
		s.finish()
	} else {
		s.leave()
	}

	for n := range taken {
		taken[n].describe(&deliveries[first+n])
	}
	c.spare = reuse(taken)
	if c.keepsGroups() && (c.conn.hooks.Deliver != nil || c.conn.hooks.Settle != nil) {
		deliveries = c.intercept(deliveries, first, drained)
	}
	return deliveries, drained, err
}

func (h *handover) tail() (blobID, int64) {
	if h.loan != nil {
		return h.loan.tail, h.loan.tailBytes
	}
	return h.run.tail()
}

func (h *handover) reader(e *Engine, tail blobID, size int64) message.Tail {
	if h.loan != nil {
		return h.loan.source.peer.tailReader(tail, size)
	}
	return e.storedTail(tail, size)
}

func (h *handover) describe(d *Delivery) {
	var v envelope
	d.Data = v.read(h.body.record(int(h.index)))
	d.ID, d.Address, d.Count, d.InFlight = v.id, h.body.address, uint32(h.tries), h.inFlight
	d.ArrivedMillis, d.ExpiresMillis, d.deliverAt, d.flags = v.arrived, v.expires, v.deliverAt, v.flags
	d.StringHeaders = v.flags&flagStringHeaders != 0
	if h.loan != nil {
		d.Node, d.Sequence = h.loan.session.node, h.loan.seq
	} else {
		d.Sequence = h.run.first + uint64(h.index)
	}
}

// intercept passes the deliveries from first on through the Deliver hook.
func (c *Consumer) intercept(deliveries []Delivery, first int, drained bool) []Delivery {
	conn, kept := c.conn, deliveries[:first]
	var withheld []Ref
	for n := first; n < len(deliveries); n++ {
		d := &deliveries[n]
		if hook := conn.hooks.Deliver; hook != nil && hook(&conn.info, c.queue.def.Name, d) != nil {
			withheld = append(withheld, d.Ref)
			continue
		}
		if conn.hooks.Settle != nil {
			if c.deliveredIDs == nil {
				c.deliveredIDs = map[Ref]MessageID{}
			}
			c.deliveredIDs[d.Ref] = d.ID
		}
		kept = append(kept, *d)
	}
	if len(withheld) > 0 {
		c.queue.engine.with(c.queue, func(s *step) {
			for _, ref := range withheld {
				if ref.state() == slotHeld {
					c.queue.settle(s, ref, FailHere)
				}
			}
			if !drained {
				c.allowed += int64(len(withheld))
			}
		})
	}
	return kept
}

// idOf returns the id of a delivery that is being settled, for the Settle hook.
func (c *Consumer) idOf(ref Ref, final bool) MessageID {
	id := c.deliveredIDs[ref]
	if final {
		delete(c.deliveredIDs, ref)
	}
	return id
}

// Annotate merges an encoded AMQP map into a held message's annotations, for later deliveries.
func (c *Conn) Annotate(ref Ref, annotations []byte) error {
	if ref.consumer == nil || ref.consumer.browser {
		return nil
	}
	q, e := ref.consumer.queue, c.engine
	done := make(chan struct{})
	ticket := e.with(q, func(*step) {
		switch {
		case ref.state() == slotGone:
			close(done)
		case ref.loan != nil:
			ref.loan.annotate(annotations)
			close(done)
		default:
			q.annotate(position{ref.run.lane, ref.run.first + uint64(ref.index)}, annotations, func() { close(done) })
		}
	})
	select {
	case <-done:
		return store.Await(e.shard, ticket)
	case <-e.tasks.stopped:
		return errStopping
	}
}

func (q *queue) annotate(at position, annotations []byte, done func()) {
	q.errands = append(q.errands, errand{at, true, func(s *step, r *run, i int) {
		defer done()
		if r == nil {
			return
		}
		before := int64(r.slots[i].size)
		q.replaceBody(r, func(n int, encoded []byte) []byte {
			if n != i {
				return encoded
			}
			var m message.Message
			m.Locate(encoded, nil)
			return m.AppendEdited(nil, message.Edit{MergeAnnotations: annotations})
		})
		q.dropIndexes(func(x *fieldIndex, _ int64) bool { return x.field.ReadsAnnotation() })
		growth := int64(r.slots[i].size) - before
		r.liveBytes += growth
		q.count(r, 0, growth)
		if holder := q.holders[r.slots[i].holder]; holder != nil && (Ref{consumer: holder, run: r, index: uint16(i)}).state() != slotGone {
			holder.heldBytes += growth
		}
		if r.blob != 0 {
			s.storeBody(r)
		}
	}})
}
