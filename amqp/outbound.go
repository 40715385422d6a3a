package amqp

import (
	"encoding/binary"
	"slices"

	"github.com/wagglemq/waggle/amqp/frame"
	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/message"
)

// outbound is a link on which the client receives.
type outbound struct {
	*link
	consumer     *engine.Consumer
	dormant      *engine.ConsumerOptions // how to make the consumer, until there is credit
	subscription engine.Subscription     // if durable
	lookup       bool                    // the attach had no source

	browser, presettled bool
	defaultOutcome      engine.Outcome
	maxBytes            uint64 // 0 for no limit

	// batch holds what was taken from the engine and is not yet written whole.
	batch     *batch
	written   int64 // of the batch's next delivery
	unsettled int

	queued   bool // in session.ready
	news     bool // the engine has something for Take
	echo     bool
	draining bool // the client awaits the flow that ends a drain
	drained  bool // the engine has nothing beyond batch
}

// batch is pooled, so that only links with something to write pay for one.
type batch struct {
	deliveries []engine.Delivery
	next       int
}

func (o *outbound) schedule() {
	if !o.queued {
		o.queued = true
		o.session.ready.push(o)
	}
	o.session.schedule()
}

func (o *outbound) onFlow(f *frame.Flow) {
	if !f.Properties.Lookup("txn-id").IsNull() {
		o.fail(frame.Errorf(frame.NotImplemented, "transactional acquisition is not supported: give outcomes in the transaction instead"))
		return
	}
	if f.LinkCredit.Set {
		o.credit = remaining(f.DeliveryCount.Or(0), f.LinkCredit.Value, o.deliveryCount)
	}
	o.draining, o.drained, o.echo = f.Drain, false, o.echo || f.Echo
	if o.dormant != nil && o.credit > 0 {
		consumer, err := o.session.conn.client.Consume(*o.dormant)
		if err != nil {
			o.fail(o.session.conn.refusal(err))
			return
		}
		o.consumer, o.dormant = consumer, nil
	}
	if o.consumer != nil {
		if !o.browser { // which could not get them again
			o.giveBack(int64(o.credit))
		}
		o.consumer.Allow(max(int64(o.credit)-int64(o.waiting()), 0), o.draining)
	}
	o.schedule()
}

// waiting counts the deliveries that are taken and not begun.
func (o *outbound) waiting() int {
	if o.batch == nil {
		return 0
	}
	n := len(o.batch.deliveries) - o.batch.next
	if o.session.sending == o {
		n--
	}
	return n
}

// giveBack releases the waiting deliveries beyond the first keep.
func (o *outbound) giveBack(keep int64) {
	surplus := int64(o.waiting()) - keep
	if surplus <= 0 {
		return
	}
	b := o.batch
	kept := len(b.deliveries) - int(surplus)
	for i := kept; i < len(b.deliveries); i++ {
		o.session.conn.client.Settle(b.deliveries[i].Ref, engine.Release)
	}
	clear(b.deliveries[kept:])
	if b.deliveries = b.deliveries[:kept]; b.next == kept {
		o.dropBatch()
	}
}

func (o *outbound) dropBatch() {
	if b := o.batch; b != nil {
		clear(b.deliveries)
		b.deliveries, b.next, o.batch = b.deliveries[:0], 0, nil
		o.session.conn.batches.Put(b)
	}
}

// takeTurn writes what it can, and reports whether the link needs another turn.
func (o *outbound) takeTurn() bool {
	s := o.session
	if o.closing || !o.announced {
		return false
	}
	if o.news && o.batch == nil {
		o.take()
	}
	blocked := false
	for o.batch != nil && (o.credit > 0 || s.sending == o) && !blocked {
		if blocked = s.peerWindow == 0 || s.conn.full() || s.sending != nil && s.sending != o; !blocked {
			o.writeTransfer()
		}
	}
	switch {
	case o.closing:
		return false
	case o.news && o.batch == nil && s.peerWindow == 0:
		return o.takeTurn() // no turn comes until the window opens, and the news may need none
	case o.draining && !blocked && (o.credit == 0 || o.drained):
		o.deliveryCount += o.credit
		o.credit, o.draining, o.echo = 0, false, false
		o.writeFlow(true)
	case o.echo && !o.draining:
		o.echo = false
		o.writeFlow(false)
	}
	return blocked || o.news && o.batch == nil
}

func (o *outbound) take() {
	o.news, o.batch = false, o.session.conn.batches.Get().(*batch)
	deliveries, drained, err := o.consumer.Take(o.batch.deliveries)
	if len(deliveries) == 0 || err != nil {
		o.dropBatch()
	} else {
		o.batch.deliveries = deliveries
	}
	o.drained = o.drained || drained
	if c := o.session.conn; err != nil {
		c.checkEngine() // if the whole connection is over, that is what the client must hear
		o.fail(c.refusal(err))
	}
}

// writeTransfer writes the next frame of the batch's next delivery.
func (o *outbound) writeTransfer() {
	s := o.session
	c := s.conn
	d := &o.batch.deliveries[o.batch.next]
	var rest []byte
	c.header, rest = message.AppendHeader(c.header[:0], d.Data, d.Count)
	size := int64(len(c.header) + len(rest))
	if d.Tail != nil {
		size += d.Tail.Size()
	}

	t := frame.Transfer{Handle: o.handle, Settled: o.presettled}
	var tag [4]byte
	if s.sending != o {
		if refusal := o.checkLimits(size); refusal != nil {
			o.fail(refusal)
			return
		}
		// Ids are given here, and no earlier, because clients allow no gaps.
		binary.BigEndian.PutUint32(tag[:], uint32(s.nextDelivery))
		t.DeliveryID, t.Tag, t.Format = frame.Some(uint32(s.nextDelivery)), tag[:], frame.Some(0)
	}
	start, frameSize := len(c.out), min(c.peerMaxFrame, max(c.outLimit, frame.MinMaxSize))
	c.out = t.Append(c.out, s.channel, nil)
	n := size - o.written
	if n > int64(frameSize-(len(c.out)-start)) {
		t.More = true
		c.out = t.Append(c.out[:start], s.channel, nil)
		n = int64(frameSize - (len(c.out) - start))
	}
	if start > 0 && len(c.out)+int(n) > c.outLimit {
		// The frame opens the next write, so that the driver's buffer need not grow.
		c.out, c.outLimit = c.out[:start], start
		return
	}
	out, err := appendPart(c.out, c.header, rest, d.Tail, o.written, n)
	if err != nil {
		c.out = c.out[:start]
		o.failReading(err)
		return
	}
	c.out = frame.Finish(out, start)
	s.nextOutgoingID++
	s.peerWindow--

	if s.sending != o {
		o.credit--
		o.deliveryCount++
		if !o.presettled {
			s.unsettled.add(held{number: s.nextDelivery, link: o, ref: d.Ref})
			o.unsettled++
			c.unsettled++
		}
		s.nextDelivery++
	}
	if t.More {
		s.sending, o.written = o, o.written+n
		return
	}
	o.finishDelivery(d.Ref)
}

// failReading prefers the engine's reason, if it has taken the message back.
func (o *outbound) failReading(err error) {
	if _, _, closed := o.consumer.Take(nil); closed != nil {
		err = closed
	}
	o.fail(o.session.conn.refusal(err))
}

func (o *outbound) checkLimits(size int64) *frame.Error {
	switch c := o.session.conn; {
	case o.maxBytes != 0 && uint64(size) > o.maxBytes:
		return frame.Errorf(frame.MessageSizeExceeded, "the next message has %d bytes, over the receiver's max-message-size of %d: raise that; the message stays queued", size, o.maxBytes)
	case !o.presettled && c.unsettled >= c.Limits.Unsettled:
		return frame.Errorf(frame.ResourceLimitExceeded, "the connection is at its limit of %d unsettled deliveries: settle messages sooner", c.Limits.Unsettled)
	}
	return nil
}

// appendPart appends n bytes, from offset on, of header, rest and tail laid end to end.
func appendPart(dst, header, rest []byte, tail message.Tail, offset, n int64) ([]byte, error) {
	for _, part := range [...][]byte{header, rest} {
		skip := min(offset, int64(len(part)))
		take := min(n, int64(len(part))-skip)
		dst = append(dst, part[skip:skip+take]...)
		offset, n = offset-skip, n-take
	}
	if n == 0 {
		return dst, nil
	}
	start := len(dst)
	dst = slices.Grow(dst, int(n))[:start+int(n)]
	if read, err := tail.ReadAt(dst[start:], offset); read < int(n) {
		return nil, err
	}
	return dst, nil
}

func (o *outbound) finishDelivery(ref engine.Ref) {
	s := o.session
	s.sending, o.written = nil, 0
	if o.presettled {
		s.conn.client.Settle(ref, engine.Accept)
	}
	if o.batch.next++; o.batch.next == len(o.batch.deliveries) {
		o.dropBatch()
	}
	if early := s.earlyDisposition; early != nil {
		s.earlyDisposition = nil
		s.onDisposition(early)
	}
}

func (o *outbound) release(outcome engine.Outcome) {
	s := o.session
	o.giveBack(0) // the client never saw these, so they count as no try
	o.dropBatch()
	if s.sending == o {
		s.sending, s.earlyDisposition = nil, nil
		s.conn.peer.Wake() // for the links that waited
	}
	if o.unsettled > 0 && outcome == engine.Fail {
		s.revokedBefore = s.nextDelivery
	}
	for i := s.unsettled.head; o.unsettled > 0; i++ {
		if entry := &s.unsettled.entries[i]; entry.link == o {
			if entry.rolledBack && entry.tx == nil {
				s.conn.client.Settle(entry.ref, engine.Fail)
			}
			s.drop(entry)
		}
	}
	if o.consumer != nil {
		o.consumer.Close(outcome)
	}
}
