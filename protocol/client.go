package protocol

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"
)

// client is a connection from its arrival to its end.
type client struct {
	server    *Server
	acceptor  *Acceptor
	options   *AcceptorOptions
	stream    *Stream
	overLimit string  // why it is refused, if it is
	driver    *driver // guarded by server.mu
}

// plan is what a handshake settles on. With no machine the connection is over.
type plan struct {
	start  NewMachine
	framer Framer
	bearer string
}

// serve runs the handshake, and then the machine on a new goroutine: that
// leaves behind the large stack that TLS and HTTP needed.
func (c *client) serve(handshake func() plan) {
	var p plan
	defer func() {
		if cause := recover(); cause != nil {
			c.server.log.Error("a fault in a handshake ended a connection", "remote", c.remote(), "panic", cause, "stack", string(debug.Stack()))
		}
		if p.start == nil {
			c.server.remove(c)
		} else {
			go c.drive(p)
		}
	}()
	c.options.tune(c.stream.conn)
	p = handshake()
}

func (c *client) drive(p plan) {
	defer c.server.remove(c)
	_ = c.stream.socket.SetDeadline(time.Time{})
	d := newDriver(c.server, c.stream, p.framer)
	c.server.mu.Lock()
	c.driver = d
	d.stopping.Store(c.server.stopped)
	c.server.mu.Unlock()
	d.run(p.start, p.bearer)
}

func (c *client) remote() string { return c.stream.socket.RemoteAddr().String() }

func (c *client) startClock() time.Time {
	timeout := c.server.options.HandshakeTimeout
	if c.overLimit != "" {
		timeout = min(timeout, lingerTime)
	}
	deadline := time.Now().Add(timeout)
	_ = c.stream.socket.SetDeadline(deadline)
	return deadline
}

// greet finds out what a new connection speaks.
func (c *client) greet() plan {
	deadline := c.startClock()
	heard, err := c.stream.detect()
	needsTLS := c.options.TLS != nil
	if err == nil && needsTLS && heard == greetingTLS {
		if err := c.stream.startTLS(c.options.TLS, c.server.handshakeTurns, deadline); err != nil {
			c.server.complain("TLS handshake failed", "remote", c.remote(), "error", err)
			// In TLS 1.3 the client may be sending already, and must still get the alert.
			c.stream.closeWrite()
			c.stream.drain()
			return plan{}
		}
		needsTLS = false
		heard, err = c.stream.detect()
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return plan{start: c.refuse(greetingUnknown, c.silence())}
	case err != nil:
		return plan{} // a port check
	case heard == greetingHTTP:
		return c.readUpgrade(needsTLS)
	case needsTLS:
		return plan{start: c.refuse(heard, refusal{text: needsTLSText, insecure: true})}
	case c.options.WebSocketOnly:
		return plan{start: c.refuse(heard, refusal{text: "this port takes only WebSocket connections: use a ws:// or wss:// address"})}
	}
	return plan{start: c.choose(heard)}
}

const needsTLSText = "this port needs TLS: turn it on in the client (amqps://, stomp+ssl:// or wss://)"

func (c *client) silence() refusal {
	if c.overLimit != "" {
		return refusal{text: c.overLimit, limit: true}
	}
	return refusal{text: fmt.Sprintf("no greeting came within %v: this port speaks %v", c.server.options.HandshakeTimeout, c.options.Protocols)}
}

// choose returns the machine for a greeting: an adapter or a refusal.
func (c *client) choose(heard greeting) NewMachine {
	allowed := c.options.Protocols
	var text string
	switch {
	case c.overLimit != "":
		return c.refuse(heard, refusal{text: c.overLimit, limit: true})
	case heard == greetingAMQP && allowed&AMQP != 0:
		return c.server.options.AMQP
	case heard == greetingSTOMP && allowed&STOMP != 0:
		return c.server.options.STOMP
	case heard == greetingAMQP || heard == greetingSTOMP:
		text = "this port takes only %v: use another port, or allow the protocol on its acceptor"
	case heard == greetingOldAMQP:
		text = "the client speaks AMQP 0-9-1 or older, and this port speaks %v: use an AMQP 1.0 or STOMP library"
	case heard == greetingTLS:
		text = "this port speaks %v without TLS: turn TLS off in the client, or give the acceptor a certificate"
	default:
		text = "unknown protocol: this port speaks %v, and STOMP starts with a CONNECT frame"
	}
	return c.refuse(heard, refusal{text: fmt.Sprintf(text, allowed)})
}

func (c *client) refuse(heard greeting, r refusal) NewMachine {
	c.server.complain("connection refused", "remote", c.remote(), "reason", r.text)
	return func(_ Peer, now time.Time) Machine { return newRefuser(heard, r, now) }
}
