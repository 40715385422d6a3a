package amqp

import (
	"time"

	"github.com/wagglemq/waggle/amqp/frame"
	"github.com/wagglemq/waggle/protocol/message"
)

const (
	// closeGrace is how long a goodbye waits for the disk, and then for the socket.
	closeGrace = 2 * time.Second
	// tidyAfter is how long empty buffers are kept for the next burst.
	tidyAfter = 2 * time.Second
	// minPeerIdleTimeout keeps a client from demanding a flood of heartbeats.
	minPeerIdleTimeout = 50 * time.Millisecond
)

func (c *conn) beating() bool {
	return c.heartbeat > 0 && (c.phase == opened || c.phase == closing)
}

func (c *conn) watchingIdle() bool { return c.phase == opened && c.Limits.IdleTimeout > 0 }

func (c *conn) deadline() time.Time {
	var first time.Time
	consider := func(applies bool, t time.Time) {
		if applies && !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	consider(c.phase < opened, c.loginBy)
	consider(c.phase == opened, c.tidyAt)
	consider(c.watchingIdle(), c.lastReceived.Add(c.Limits.IdleTimeout))
	consider(c.beating(), c.lastSent.Add(c.heartbeat))
	consider(c.phase == ended, c.now)
	consider(c.phase == closing || c.phase == gone && len(c.out) > 0, c.closeBy)
	return first
}

func (c *conn) checkTimeouts() {
	switch {
	case c.phase < opened && !c.now.Before(c.loginBy):
		c.end(frame.Errorf(frame.ResourceLimitExceeded, "the connection was not open within %v", c.Limits.LoginTimeout))
	case c.phase == closing && !c.closeBy.IsZero() && !c.now.Before(c.closeBy):
		c.end(c.farewell)
	case c.watchingIdle() && c.holdingInput():
		c.lastReceived = c.now
	case c.watchingIdle() && c.silent():
		if c.peer.Alive != nil {
			if alive := c.peer.Alive(); alive.After(c.lastReceived) {
				c.lastReceived = alive
			}
		}
		if c.silent() {
			c.end(frame.Errorf(frame.ResourceLimitExceeded, "idle time-out: nothing came for %v; send heartbeats, as the open frame asks", c.Limits.IdleTimeout))
		}
	}
}

func (c *conn) silent() bool { return c.now.Sub(c.lastReceived) >= c.Limits.IdleTimeout }

func (c *conn) scheduleTidy() {
	if c.tidyAt.IsZero() {
		c.tidyAt = c.now.Add(tidyAfter)
	}
}

// tidy drops empty buffers, so that an idle connection is small whatever it did before.
func (c *conn) tidy() {
	if c.tidyAt.IsZero() || c.now.Before(c.tidyAt) {
		return
	}
	c.tidyAt = time.Time{}
	if len(c.in) == 0 {
		c.in = nil
	}
	if len(c.out) == 0 {
		c.out = nil
	}
	c.message = message.Message{}
	c.assembly, c.failures, c.consumers, c.routes = nil, nil, nil, nil
	c.operations.trim()
	for _, s := range c.sessions {
		s.unsettled.trim()
	}
}
