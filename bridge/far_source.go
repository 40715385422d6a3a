package bridge

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/Azure/go-amqp"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/message"
)

const selectorFilter = "apache.org:selector-filter:string"

// farSource receives from another broker.
type farSource struct {
	far      *far
	receiver *amqp.Receiver
	topic    bool
	keys     *keyJudge
	// handles carries go-amqp's empty messages, one for each arrival. It is
	// closed, with err set, when the link ends.
	handles chan *amqp.Message
	err     error
	stop    context.CancelFunc
	reader  sync.WaitGroup
}

// openSource attaches to a queue, or to a durable subscription of that name on a topic.
func (f *far) openSource(ctx context.Context, from engine.Address, name, selector string, window int, keys *keyJudge) (*farSource, error) {
	topic := from.Kind == engine.Topic
	if topic && f.product == rabbit {
		return nil, fmt.Errorf("RabbitMQ has no subscriptions: bind a queue there to %q, and pull from that queue", from.Name)
	}
	address, capabilities := f.spell(from)
	options := &amqp.ReceiverOptions{
		Name: name, Credit: int32(window), SourceCapabilities: capabilities,
		RequestedSenderSettleMode: amqp.SenderSettleModeUnsettled.Ptr(),
	}
	if topic {
		options.SourceDurability, options.SourceExpiryPolicy = amqp.DurabilityUnsettledState, amqp.ExpiryPolicyNever
	}
	if selector != "" {
		options.Filters = []amqp.LinkFilter{amqp.NewSelectorFilter(selector)}
	}
	attach, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	receiver, err := f.session.NewReceiver(attach, address, options)
	if err != nil {
		return nil, fmt.Errorf("cannot receive from %s: %w", address, explain(err))
	}
	if !topic {
		f.closeLink = receiver.Close // on a topic, that would unsubscribe
	}
	if selector != "" && receiver.LinkSourceFilterValue(selectorFilter) == nil {
		return nil, fmt.Errorf("the far broker does not apply selectors to %s, and would send everything: remove the selector", address)
	}
	keys.newLink()
	s := &farSource{far: f, receiver: receiver, topic: topic, keys: keys, handles: make(chan *amqp.Message)}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.reader.Go(func() { s.receiveHandles(ctx) })
	return s, nil
}

// receiveHandles keeps a Receive pending, the only way to learn that a link has ended.
func (s *farSource) receiveHandles(ctx context.Context) {
	defer close(s.handles)
	for {
		handle, err := s.receiver.Receive(ctx, nil)
		if err != nil {
			s.err = explain(err)
			return
		}
		select {
		case s.handles <- handle:
		case <-ctx.Done():
		}
	}
}

func (s *farSource) close() {
	s.stop()
	s.reader.Wait()
}

func (s *farSource) next(ctx context.Context) (*parcel, error) {
	var got arrival
	select {
	case got = <-s.far.wire.arrivals:
	case _, open := <-s.handles:
		if open {
			return nil, fmt.Errorf("the far broker sent a transfer that cannot be read")
		}
		return nil, s.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// The wire hands go-amqp the frame right after the arrival, so this is brief.
	p := &parcel{size: got.size, handle: <-s.handles}
	switch {
	case p.handle == nil:
		return nil, s.err
	case got.size > s.far.wire.limit:
		p.size = 0
		p.defect = &refusal{final, fmt.Sprintf("the message has %d bytes, over the limit of %d: raise limits.message_size", got.size, s.far.wire.limit)}
	case p.handle.Format != 0:
		p.defect = &refusal{final, fmt.Sprintf("the message has the private format %#x", p.handle.Format)}
	default:
		if err := p.message.Parse(got.data, nil); err != nil {
			p.defect = &refusal{final, err.Error()}
		} else {
			p.key = s.keys.keyOf(&p.message)
		}
	}
	return p, nil
}

func (s *farSource) accept(ctx context.Context, p *parcel) error {
	return explain(s.receiver.AcceptMessage(ctx, p.handle))
}

func (s *farSource) reject(ctx context.Context, p *parcel, reason string) error {
	return explain(s.receiver.RejectMessage(ctx, p.handle, &amqp.Error{Condition: amqp.ErrCondPreconditionFailed, Description: reason}))
}

// leave relies on Artemis alone to keep what is marked undeliverable: others
// discard it. From those the message is taken, and stays on this side.
func (s *farSource) leave(ctx context.Context, p *parcel) (bool, error) {
	switch {
	case s.topic:
		return true, s.accept(ctx, p)
	case s.far.product == artemis:
		return true, explain(s.receiver.ModifyMessage(ctx, p.handle, &amqp.ModifyMessageOptions{UndeliverableHere: true}))
	}
	return false, nil
}

// keyJudge makes the keys by which a message that a far broker delivers again
// is recognised. AMQP gives nothing but the message itself for that, and a
// wrong match would lose one. So a key needs a message-id and covers the
// content too; and since one link delivers a message once, a key that comes
// twice on a link is known not to be unique, and is never used again.
type keyJudge struct {
	onLink, twins recentSet
}

func (j *keyJudge) newLink() { j.onLink = recentSet{} }

func (j *keyJudge) keyOf(m *message.Message) string {
	body, err := m.Body()
	if err != nil || m.Field(message.FieldMessageID).IsNull() {
		return ""
	}
	hash := sha256.New()
	for field := message.FieldMessageID; field <= message.FieldReplyToGroupID; field++ {
		hash.Write(append([]byte{byte(field)}, m.Field(field)...))
	}
	// A broker that converts its messages may order a map differently each time.
	var pairs []string
	for key, value := range m.ApplicationProperties().Pairs {
		if name, _ := key.Text(); string(name) != "JMSXDeliveryCount" {
			pairs = append(pairs, string(key)+string(value))
		}
	}
	slices.Sort(pairs)
	for _, pair := range pairs {
		_, _ = io.WriteString(hash, pair)
	}
	if bytes, ok := body.Bytes(); ok {
		hash.Write(bytes)
	} else {
		_, _ = io.Copy(hash, body.Reader()) // from memory
	}
	key := [16]byte(hash.Sum(nil))
	if j.onLink.has(key) || j.twins.has(key) {
		j.twins.add(key)
		return ""
	}
	j.onLink.add(key)
	return hex.EncodeToString(key[:])
}

// recentSet remembers at least as many keys as the default duplicate window.
type recentSet struct{ young, old map[[16]byte]bool }

func (s *recentSet) has(key [16]byte) bool { return s.young[key] || s.old[key] }

func (s *recentSet) add(key [16]byte) {
	if s.young == nil || len(s.young) >= 20_000 {
		s.young, s.old = map[[16]byte]bool{}, s.young
	}
	s.young[key] = true
}
