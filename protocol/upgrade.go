package protocol

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// Upgrader turns an HTTP request into a WebSocket. Package ws implements it.
type Upgrader interface {
	// Upgrade writes the accepting response to the stream. To refuse, it
	// writes nothing and returns an [*HTTPError].
	Upgrade(stream *Stream, request *http.Request, allowed Protocols) (Upgraded, error)
}

// Upgraded is an accepted WebSocket.
type Upgraded struct {
	Framer Framer
	// Protocol is the one that the subprotocol names; zero leaves it to detection.
	Protocol Protocols
	Bearer   string
}

// Framer carries a machine's bytes inside a transport's own messages.
type Framer interface {
	// Decode reads the stream to its end and passes the payload to receive. It
	// calls wake when it has something for Encode to send.
	Decode(receive func([]byte), wake func())
	// Encode rewrites out.Bytes, which may be empty, to their form on the wire,
	// and returns when it is next due. After last, nothing more is sent.
	Encode(out *Output, now time.Time, last bool) (due time.Time)
	// Alive is [Peer.Alive].
	Alive() time.Time
}

// HTTPError is a refused request. Its text is meant for the client.
type HTTPError struct {
	Status int
	Text   string
}

func (e *HTTPError) Error() string { return e.Text }

// maxRequestBytes bounds an upgrade request, cookies and tokens included.
const maxRequestBytes = 64 << 10

// ServeHTTP serves WebSocket upgrades that reach an HTTP server. TLS is then
// that server's business.
func (a *Acceptor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if refused := a.options.Load().checkUpgrade(r); refused != nil {
		w.Header().Set("Upgrade", "websocket")
		http.Error(w, refused.Text, refused.Status)
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, "a WebSocket needs HTTP/1.1 here", http.StatusHTTPVersionNotSupported)
		return
	}
	c := a.server.admit(a, conn)
	if c == nil {
		_ = conn.Close()
		return
	}
	c.serve(func() plan {
		c.startClock()
		c.stream.pushBack(unreadBytes(buffered.Reader))
		c.stream.tls = r.TLS
		return c.upgrade(r)
	})
}

func unreadBytes(r *bufio.Reader) []byte {
	data, _ := r.Peek(r.Buffered())
	return bytes.Clone(data)
}

func (o *AcceptorOptions) checkUpgrade(r *http.Request) *HTTPError {
	upgrades := strings.Contains(strings.ToLower(r.Header.Get("Upgrade")), "websocket")
	switch {
	case !upgrades:
		return &HTTPError{http.StatusUpgradeRequired, fmt.Sprintf(
			"This address is for Waggle's messaging clients (%v), not for plain HTTP. The console and the API are at / on the HTTP port, 8161 by default.", o.Protocols)}
	case o.WebSocket == nil:
		return &HTTPError{http.StatusForbidden, "this port takes no WebSocket connections: use another port, or allow them on its acceptor"}
	}
	return nil
}

// readUpgrade reads the HTTP request that has come to a messaging port.
func (c *client) readUpgrade(needsTLS bool) plan {
	reader := bufio.NewReader(io.LimitReader(c.stream, maxRequestBytes))
	request, err := http.ReadRequest(reader)
	switch {
	case needsTLS:
		return c.refuseHTTP(&HTTPError{http.StatusBadRequest, needsTLSText})
	case err != nil:
		return c.refuseHTTP(&HTTPError{http.StatusBadRequest, fmt.Sprintf(
			"the HTTP request is malformed, unfinished or over the limit of %d bytes", maxRequestBytes)})
	}
	if refused := c.options.checkUpgrade(request); refused != nil {
		return c.refuseHTTP(refused)
	}
	c.stream.pushBack(unreadBytes(reader))
	return c.upgrade(request)
}

func (c *client) upgrade(request *http.Request) plan {
	upgraded, err := c.options.WebSocket.Upgrade(c.stream, request, c.options.Protocols)
	if refused, ok := errors.AsType[*HTTPError](err); ok {
		return c.refuseHTTP(refused)
	} else if err != nil {
		return plan{}
	}
	// A client over the limit is upgraded too: a browser hides an HTTP error from its page.
	p := plan{start: c.newDetector, framer: upgraded.Framer, bearer: upgraded.Bearer}
	switch upgraded.Protocol {
	case AMQP:
		p.start = c.choose(greetingAMQP)
	case STOMP:
		p.start = c.choose(greetingSTOMP)
	}
	return p
}

func (c *client) refuseHTTP(refused *HTTPError) plan {
	c.server.complain("HTTP request refused", "remote", c.remote(), "reason", refused.Text)
	_ = c.stream.socket.SetWriteDeadline(time.Now().Add(lingerTime))
	_, _ = fmt.Fprintf(c.stream, "HTTP/1.1 %d %s\r\nConnection: close\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"+
		"Content-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\nContent-Length: %d\r\n\r\n%s\n",
		refused.Status, http.StatusText(refused.Status), len(refused.Text)+1, refused.Text)
	c.stream.closeWrite()
	c.stream.drain()
	return plan{}
}
