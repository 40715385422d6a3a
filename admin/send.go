package admin

import (
	"crypto/rand"
	"io"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/wagglemq/waggle/admin/api"
	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/message"
)

func (s *Server) sendRoutes() []Route {
	options := []Param{
		{"property", "array", "NAME=VALUE: an application property, as a string that selectors may compare as a number."},
		{"durable", "boolean", "The default is true."},
		{"priority", "integer", "0 to 9; the default is 4."},
		{"ttl", "duration", "Expire it after this long."},
		{"delay", "duration", "Deliver it no sooner than after this long."},
		{"message_id", "string", "The default is a random one."},
		{"correlation_id", "string", "The id of what it answers."},
		{"reply_to", "string", "A queue's name, or /topic/NAME."},
		{"subject", "string", "The JMS type."},
		{"group_id", "string", "Messages of one group go to one consumer, in order."},
		{"duplicate_id", "string", "A second message with this id is dropped, so the request is safe to repeat."},
	}
	const summary = "The request's body is the message: text if Content-Type says so, or says nothing and it is UTF-8; else bytes."
	return []Route{
		{Method: "POST", Path: "/queues/{name}/messages", Name: "message.send", Summary: "Send to a queue. " + summary, Query: options,
			RequestMedia: "*/*", Response: api.Sent{}, Handle: func(c *Call) (any, error) { return s.send(c, engine.Queue) }},
		{Method: "POST", Path: "/topics/{name}/messages", Name: "message.publish", Summary: "Publish to a topic. " + summary, Query: options,
			RequestMedia: "*/*", Response: api.Sent{}, Handle: func(c *Call) (any, error) { return s.send(c, engine.Topic) }},
	}
}

func (s *Server) send(c *Call, kind engine.Kind) (any, error) {
	address, err := c.destination(kind)
	if kind == engine.Queue && isSubscription(address) {
		address, err = c.queueOrSubscription(engine.MayManage)
	}
	if err != nil {
		return nil, err
	}
	b, id, err := c.headers(s.Now())
	if err != nil {
		return nil, err
	}
	if limit := c.Engine.Limits().MessageBytes; c.Request.ContentLength > limit {
		return nil, refuse(api.CodeTooLarge, "the message has %d bytes, over the limit of %d: send a smaller one, or raise limits.message_size", c.Request.ContentLength, limit)
	}
	link, err := c.connect(true)
	if err != nil {
		return nil, err
	}
	defer link.Close()
	target, err := link.Target(address)
	if err != nil {
		return nil, err
	}
	m, err := c.readMessage(link, b)
	if err != nil {
		return nil, err
	}
	return api.Sent{Address: target.Address().String(), MessageID: id}, link.await(link.Send(target, m, nil))
}

// headers builds a message's head from the query.
func (c *Call) headers(now time.Time) (b *message.Builder, id string, err error) {
	for name, values := range c.query {
		if !utf8.ValidString(strings.Join(values, " ")) {
			return nil, "", invalid("the value of %s is not UTF-8", name)
		}
	}
	optional := func(name string) []byte {
		if text := c.Query(name); text != "" {
			return []byte(text)
		}
		return nil
	}
	b = &message.Builder{
		Durable: c.boolean("durable", true), HasPriority: true,
		Priority:  uint8(c.integer("priority", message.DefaultPriority, 0, message.MaxPriority)),
		TTLMillis: uint32(c.duration("ttl", 0, time.Millisecond, math.MaxUint32*time.Millisecond).Milliseconds()),
	}
	b.Subject, b.GroupID, b.CreatedMillis = optional("subject"), optional("group_id"), now.UnixMilli()
	if delay := c.duration("delay", 0, 0, 100_000*time.Hour); delay > 0 {
		b.AddAnnotation(message.AnnotationDeliveryTime, now.Add(delay).UnixMilli())
	}
	if id = c.Query("message_id"); id == "" {
		id = "ID:" + rand.Text()
	}
	b.SetMessageID([]byte(id))
	if correlation := optional("correlation_id"); correlation != nil {
		b.SetCorrelationID(correlation)
	}
	if text := c.Query("reply_to"); text != "" {
		replyTo, err := engine.ParseAddress(text, engine.Queue)
		if err != nil {
			return nil, "", invalid("reply_to: %v", err)
		}
		b.ReplyTo = []byte(strings.TrimPrefix(replyTo.String(), "/"+replyTo.Kind.String()+"/"))
		b.AddAnnotation(message.AnnotationReplyTo, jmsDestinationType(replyTo))
	}
	if duplicate := optional("duplicate_id"); duplicate != nil {
		b.AddStringProperty([]byte(message.PropertyDuplicateID), duplicate)
	}
	seen := map[string]bool{}
	for _, pair := range c.query["property"] {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" || seen[name] {
			return nil, "", invalid("the property %q is not valid: write NAME=VALUE, and each name once", pair)
		}
		seen[name] = true
		b.AddStringProperty([]byte(name), []byte(value))
	}
	return b, id, c.badQuery
}

func jmsDestinationType(a engine.Address) int8 {
	switch {
	case a.Kind == engine.Topic && a.Temporary():
		return message.DestinationTemporaryTopic
	case a.Kind == engine.Topic:
		return message.DestinationTopic
	case a.Temporary():
		return message.DestinationTemporaryQueue
	}
	return message.DestinationQueue
}

// readMessage completes a message with the request's body. A large one goes to disk as it arrives.
func (c *Call) readMessage(l *link, b *message.Builder) (_ *message.Message, err error) {
	var check utf8Check
	source := io.TeeReader(c.bodyReader(), &check)
	body, err := io.ReadAll(io.LimitReader(source, engine.SpoolThreshold))
	if err != nil {
		return nil, err
	}
	var tail message.Tail
	size := len(body)
	if size == engine.SpoolThreshold {
		var spool *engine.Spool
		if spool, err = l.spool(b.Durable, body, source); err != nil {
			return nil, err
		}
		defer func() {
			if err != nil {
				spool.Discard()
			}
		}()
		body, tail, size = nil, spool, int(spool.Size())
	}
	contentType := c.Request.Header.Get("Content-Type")
	// This is what curl claims of any data, unless it is told otherwise.
	if contentType == "application/x-www-form-urlencoded" {
		contentType = ""
	}
	kind := message.BodyBytes
	switch textual := message.IsTextual([]byte(contentType)); {
	case textual && !check.valid():
		return nil, invalid("Content-Type promises UTF-8 text, and the body is not: name its charset, or send it as application/octet-stream")
	case textual, contentType == "" && check.valid():
		kind = message.BodyText
	}
	if contentType != "" {
		b.ContentType = []byte(strings.ToValidUTF8(contentType, "?"))
	}
	m := new(message.Message)
	return m, m.Parse(append(b.AppendHead(nil, kind, size), body...), tail)
}

// spool stores start and all of rest as a large message's tail.
func (l *link) spool(durable bool, start []byte, rest io.Reader) (*engine.Spool, error) {
	spool := l.Spool(durable)
	// Flushing waits while the disk is behind, which bounds what is held in memory.
	paced := writerFunc(func(p []byte) (int, error) {
		defer l.Flush()
		return spool.Write(p)
	})
	_, err := paced.Write(start)
	if err == nil {
		_, err = io.Copy(paced, rest)
	}
	if err != nil {
		spool.Discard()
		return nil, err
	}
	return spool, nil
}

// utf8Check finds out whether what is written to it is UTF-8, however it is split.
type utf8Check struct {
	pending []byte
	broken  bool
}

func (u *utf8Check) Write(p []byte) (int, error) {
	if !u.broken {
		u.pending = append(u.pending, p...)
		whole := wholeRunes(u.pending)
		u.broken = !utf8.Valid(whole)
		u.pending = append(u.pending[:0], u.pending[len(whole):]...)
	}
	return len(p), nil
}

func (u *utf8Check) valid() bool { return !u.broken && len(u.pending) == 0 }
