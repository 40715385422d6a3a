package bench

import (
	"fmt"
	"time"
)

// consumer checks and counts what it is given.
type consumer struct {
	connection
	destination int
	// ledgers has one for each producer of the destination. Consumers that
	// compete for messages share them.
	ledgers []ledger
	work    time.Duration
	freeAt  time.Duration

	received, repeated, stale int64
	published                 struct{ received, others int64 }
	lastAt                    time.Duration
	latency                   histogram
}

func (c *consumer) delivered(body []byte) error {
	s, err := readStamp(body)
	if err != nil {
		return err
	}
	if s.run != c.run.id {
		c.stale++
		return nil
	}
	if err := c.verify(body, s); err != nil {
		return err
	}
	if c.work > 0 {
		c.doWork()
	}
	if !c.ledgers[int(s.producer)/c.Destinations].first(s.sequence) {
		c.repeated++
		return nil
	}
	c.received++
	c.lastAt = c.readAt
	c.latency.add(c.readAt - s.due)
	return nil
}

func (c *consumer) verify(body []byte, s stamp) error {
	producers := c.run.producers
	switch {
	case int64(s.producer) >= int64(len(producers)) || s.sequence >= producers[s.producer].next.Load():
		return fmt.Errorf("it got message %d of producer %d, which was never sent", s.sequence, s.producer)
	case int(s.producer)%c.Destinations != c.destination:
		return fmt.Errorf("it got a message that was sent to %s", producers[s.producer].address)
	case c.Selectors && c.run.slotOf(s.sequence) != c.slot:
		return fmt.Errorf("it got a message that does not match %s: does the broker support selectors?", c.selector())
	}
	return c.payloads.check(body, s)
}

// doWork passes the time that one message takes. A sleep overshoots a little,
// so back-to-back work is timed from when the last should have ended.
func (c *consumer) doWork() {
	now := c.run.clock()
	if now > c.freeAt+time.Millisecond {
		c.freeAt = now
	}
	c.freeAt += c.work
	sleep(c.freeAt - now)
	c.readAt = c.run.clock()
	c.publish()
}

func (c *consumer) publish() {
	c.run.received.Add(c.received - c.published.received)
	if others := c.repeated + c.stale; others != c.published.others {
		c.run.others.Add(others - c.published.others)
		c.published.others = others
	}
	c.published.received = c.received
}
