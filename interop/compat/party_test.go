//go:build interop

package compat

import (
	"crypto/rand"
	"slices"
	"testing"
	"time"
)

// patience bounds the wait for something that must happen.
const patience = time.Minute

// A side is a client and the node that it talks to.
type side struct {
	client
	at endpoint
}

func (s side) lacking(l limit) bool { return slices.Contains(s.lacks, l) }

// A party is one open connection. Its methods fail the test on any error.
type party struct {
	t      *testing.T
	client client
	conn   string
	closed bool
}

func (s side) open(t *testing.T) *party { return s.openWith(t, request{}) }

func (s side) openWith(t *testing.T, r request) *party {
	t.Helper()
	p, err := s.tryOpen(t, r)
	if err != nil {
		t.Fatalf("%s: open: %v", s.name, err)
	}
	return p
}

func (s side) tryOpen(t *testing.T, r request) (*party, error) {
	p := &party{t: t, client: s.client, conn: rand.Text()}
	r.Op = "open"
	if r.URL == "" {
		r.URL = s.url(s.at)
	}
	if _, err := p.try(r); err != nil {
		return nil, err
	}
	t.Cleanup(p.close)
	return p, nil
}

func (p *party) try(r request) (reply, error) {
	r.Conn, r.TimeoutMillis = p.conn, patience.Milliseconds()
	return p.client.driver.perform(r)
}

func (p *party) perform(r request) reply {
	p.t.Helper()
	answer, err := p.try(r)
	if err != nil {
		p.t.Fatalf("%s: %s: %v", p.client.name, r.Op, err)
	}
	return answer
}

func (p *party) do(op string) {
	p.t.Helper()
	p.perform(request{Op: op})
}

func (p *party) close() {
	p.t.Helper()
	if !p.closed {
		p.closed = true
		p.do("close")
	}
}

func (p *party) send(to *address, letters ...*letter) {
	p.t.Helper()
	for _, l := range letters {
		p.perform(request{Op: "send", Address: to, Message: l})
	}
}

func (p *party) subscribe(from *address, selector string) *party {
	p.t.Helper()
	p.perform(request{Op: "subscribe", Address: from, Selector: selector})
	return p
}

// next returns the next message, which is not yet settled.
func (p *party) next() *letter {
	p.t.Helper()
	got := p.perform(request{Op: "receive"}).Message
	if got == nil {
		p.t.Fatalf("%s: no message within %v", p.client.name, patience)
	}
	return got
}

// expect checks the kind and body of the next message, and leaves it unsettled.
func (p *party) expect(want *letter) *letter {
	p.t.Helper()
	got := p.next()
	if got.Kind != want.Kind || got.Body != want.Body {
		p.t.Fatalf("%s received %s %.80q (length %d), want %s %.80q (length %d)",
			p.client.name, got.Kind, got.Body, len(got.Body), want.Kind, want.Body, len(want.Body))
	}
	return got
}

// consume expects and acknowledges each of the letters.
func (p *party) consume(letters ...*letter) (last *letter) {
	p.t.Helper()
	for _, l := range letters {
		last = p.expect(l)
		p.do("ack")
	}
	return last
}

func newAddress(kind string) *address { return &address{kind, "matrix." + rand.Text()} }

func text(body string) *letter {
	return &letter{Kind: "text", Body: body, Priority: 4, Properties: map[string]value{}}
}

func (l *letter) with(name, valueType, text string) *letter {
	l.Properties[name] = value{valueType, text}
	return l
}
