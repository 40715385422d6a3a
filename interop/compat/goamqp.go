//go:build interop

package compat

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/Azure/go-amqp"
)

// goAMQP is the go-amqp driver. It runs inside the test.
type goAMQP struct{ parties sync.Map }

type goParty struct {
	conn     *amqp.Conn
	session  *amqp.Session
	senders  map[string]*amqp.Sender
	receiver *amqp.Receiver
	received *amqp.Message
}

func (d *goAMQP) perform(r request) (answer reply, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(r.TimeoutMillis)*time.Millisecond)
	defer cancel()
	stored, _ := d.parties.LoadOrStore(r.Conn, &goParty{senders: map[string]*amqp.Sender{}})
	p := stored.(*goParty)
	switch r.Op {
	case "open":
		if p.conn, err = amqp.Dial(ctx, r.URL, &amqp.ConnOptions{ContainerID: r.ClientID}); err == nil {
			p.session, err = p.conn.NewSession(ctx, nil)
		}
	case "send":
		err = p.send(ctx, *r.Address, r.Message)
	case "subscribe":
		err = p.subscribe(ctx, r)
	case "receive":
		answer.Message, err = p.receive(ctx)
	case "ack":
		err = p.receiver.AcceptMessage(ctx, p.received)
	case "nack":
		err = p.receiver.ModifyMessage(ctx, p.received, &amqp.ModifyMessageOptions{DeliveryFailed: true})
	case "unsubscribe":
		err = p.receiver.Close(ctx)
	case "close":
		d.parties.Delete(r.Conn)
		// Conn.Close alone does not wait for settlements that are still queued.
		err = errors.Join(p.session.Close(ctx), p.conn.Close())
	default:
		err = fmt.Errorf("unknown op %s", r.Op)
	}
	return answer, err
}

func (p *goParty) send(ctx context.Context, to address, l *letter) (err error) {
	options := &amqp.SenderOptions{TargetCapabilities: []string{to.Kind}}
	if to.Kind == "reply" {
		if p.received.Properties == nil || p.received.Properties.ReplyTo == nil {
			return errors.New("the message has no reply-to")
		}
		to.Name, options = *p.received.Properties.ReplyTo, nil
	}
	if p.senders[to.Name] == nil {
		if p.senders[to.Name], err = p.session.NewSender(ctx, to.Name, options); err != nil {
			return err
		}
	}
	m := &amqp.Message{
		Header:                &amqp.MessageHeader{Durable: true, Priority: uint8(l.Priority), TTL: time.Duration(l.TTLMillis) * time.Millisecond},
		Properties:            &amqp.MessageProperties{},
		ApplicationProperties: map[string]any{},
	}
	if l.Kind == "text" {
		m.Value = l.Body
	} else {
		body, err := base64.StdEncoding.DecodeString(l.Body)
		if err != nil {
			return err
		}
		m.Data = [][]byte{body}
	}
	if l.CorrelationID != "" {
		m.Properties.CorrelationID = l.CorrelationID
	}
	if l.Type != "" {
		m.Properties.Subject = &l.Type
	}
	if l.WantsReply {
		m.Properties.ReplyTo = new(p.receiver.Address())
	}
	for name, v := range l.Properties {
		if m.ApplicationProperties[name], err = parseValue(v); err != nil {
			return err
		}
	}
	return p.senders[to.Name].Send(ctx, m, nil)
}

func parseValue(v value) (any, error) {
	switch v.Type {
	case "boolean":
		return strconv.ParseBool(v.Value)
	case "int":
		n, err := strconv.ParseInt(v.Value, 10, 32)
		return int32(n), err
	case "long":
		return strconv.ParseInt(v.Value, 10, 64)
	case "double":
		return strconv.ParseFloat(v.Value, 64)
	}
	return v.Value, nil
}

func describeValue(v any) value {
	goType := fmt.Sprintf("%T", v)
	name, known := map[string]string{"bool": "boolean", "int32": "int", "int64": "long", "float64": "double"}[goType]
	if !known {
		name = goType
	}
	return value{name, fmt.Sprint(v)}
}

func (p *goParty) subscribe(ctx context.Context, r request) (err error) {
	options := &amqp.ReceiverOptions{Credit: 10, Name: r.Durable}
	if r.Address.Kind == "temporary" {
		options.DynamicAddress = true
	} else {
		options.SourceCapabilities = []string{r.Address.Kind}
	}
	if r.Selector != "" {
		options.Filters = []amqp.LinkFilter{amqp.NewSelectorFilter(r.Selector)}
	}
	if r.Durable != "" {
		options.SourceDurability, options.SourceExpiryPolicy = amqp.DurabilityUnsettledState, amqp.ExpiryPolicyNever
	}
	p.receiver, err = p.session.NewReceiver(ctx, r.Address.Name, options)
	return err
}

func (p *goParty) receive(ctx context.Context) (*letter, error) {
	m, err := p.receiver.Receive(ctx, nil)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p.received = m
	l := &letter{Kind: "other", Priority: 4, Properties: map[string]value{}}
	if text, ok := m.Value.(string); ok {
		l.Kind, l.Body = "text", text
	} else if len(m.Data) == 1 {
		l.Kind, l.Body = "bytes", base64.StdEncoding.EncodeToString(m.Data[0])
	}
	if m.Header != nil {
		l.Priority, l.Redelivered = int(m.Header.Priority), m.Header.DeliveryCount > 0
	}
	if m.Properties != nil {
		l.CorrelationID, _ = m.Properties.CorrelationID.(string)
		if m.Properties.Subject != nil {
			l.Type = *m.Properties.Subject
		}
	}
	for name, v := range m.ApplicationProperties {
		l.Properties[name] = describeValue(v)
	}
	return l, nil
}
