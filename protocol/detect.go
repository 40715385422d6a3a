package protocol

import (
	"bytes"
	"slices"
	"strings"
	"time"
)

// greeting is what a connection's first bytes look like.
type greeting uint8

const (
	greetingIncomplete greeting = iota
	greetingAMQP
	greetingOldAMQP
	greetingSTOMP
	greetingHTTP
	greetingTLS
	greetingUnknown
)

// maxGreetingBytes bounds the blank lines that may precede a STOMP command.
const maxGreetingBytes = 1024

// Any command counts, so that the adapter can explain that CONNECT comes first.
var stompCommands = []string{"CONNECT", "STOMP", "SEND", "SUBSCRIBE", "UNSUBSCRIBE", "ACK", "NACK", "BEGIN", "COMMIT", "ABORT", "DISCONNECT"}

var httpMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "PRI"}

func classify(first []byte) greeting {
	const tlsHandshakeRecord = 0x16
	if len(first) > 0 && first[0] == tlsHandshakeRecord {
		return greetingTLS
	}
	if n := min(len(first), 4); string(first[:n]) == "AMQP"[:n] {
		switch {
		case len(first) < 8:
			return greetingIncomplete
		case first[5] == 0 && first[6] == 9, first[4] == 1 && first[5] == 1:
			return greetingOldAMQP
		}
		return greetingAMQP
	}
	first = first[:min(len(first), maxGreetingBytes)]
	text := bytes.TrimLeft(first, "\r\n\t ")
	end := bytes.IndexFunc(text, func(r rune) bool { return (r < 'A' || r > 'Z') && (r < 'a' || r > 'z') })
	switch {
	case end < 0 && len(text) <= len("UNSUBSCRIBE") && len(first) < maxGreetingBytes:
		return greetingIncomplete
	case end < 0:
		return greetingUnknown
	case slices.Contains(stompCommands, strings.ToUpper(string(text[:end]))):
		return greetingSTOMP
	case text[end] == ' ' && slices.Contains(httpMethods, string(text[:end])):
		return greetingHTTP
	}
	return greetingUnknown
}

// detect reads a greeting and pushes it back.
func (s *Stream) detect() (greeting, error) {
	var first []byte
	for {
		data, err := s.Next()
		if err != nil {
			s.err = nil // after a time-out, the refusal still drains the socket
			return greetingIncomplete, err
		}
		first = append(first, data...)
		if heard := classify(first); heard != greetingIncomplete {
			s.pushBack(first)
			return heard, nil
		}
	}
}

// detector is the machine of a WebSocket that named no subprotocol. It becomes
// the machine that the first bytes ask for.
type detector struct {
	client   *client
	peer     Peer
	deadline time.Time
	first    []byte
	chosen   Machine
	done     bool
}

func (c *client) newDetector(peer Peer, now time.Time) Machine {
	return &detector{client: c, peer: peer, deadline: now.Add(c.server.options.HandshakeTimeout)}
}

func (d *detector) Receive(data []byte, now time.Time) {
	if d.chosen == nil {
		d.first = append(d.first, data...)
		heard := classify(d.first)
		if heard == greetingIncomplete {
			return
		}
		d.chosen = d.client.choose(heard)(d.peer, now)
		data, d.first = d.first, nil
	}
	d.chosen.Receive(data, now)
}

func (d *detector) Produce(out *Output, now time.Time) {
	if d.chosen == nil && !now.Before(d.deadline) {
		d.chosen = d.client.refuse(greetingUnknown, d.client.silence())(d.peer, now)
	}
	if d.chosen != nil {
		d.chosen.Produce(out, now)
	}
}

func (d *detector) Status() Status {
	if d.chosen == nil || d.done {
		return Status{Deadline: d.deadline, Done: d.done}
	}
	return d.chosen.Status()
}

func (d *detector) InputEnded(now time.Time) {
	if finisher, ok := d.chosen.(Finisher); ok {
		finisher.InputEnded(now)
	} else {
		d.done = true
	}
}

func (d *detector) Shutdown(now time.Time) {
	if d.done = d.chosen == nil; !d.done {
		d.chosen.Shutdown(now)
	}
}

func (d *detector) Close() {
	if d.chosen != nil {
		d.chosen.Close()
	}
}
