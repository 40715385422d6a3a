package artemis

import (
	"cmp"
	"context"
	"math"
	"strings"
	"time"

	"github.com/wagglemq/waggle/artemis/corefilter"
	"github.com/wagglemq/waggle/artemis/packet"
	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/engine/api"
	"github.com/wagglemq/waggle/protocol/message"
	"github.com/wagglemq/waggle/protocol/session"
)

// temporaryTopicFilter is on the queue with which the JMS client creates a temporary topic.
const temporaryTopicFilter = "_AMQX=-1"

// ownSubscription is a non-durable subscription that a connection has created.
type ownSubscription struct {
	coreQueue
	// release ends the connection's hold on a shared one. It is nil for a private one.
	release func()
}

func (s *clientSession) createAddress(p packet.CreateAddress) error {
	kind := engine.Queue
	if p.Multicast || !p.Anycast {
		kind = engine.Topic
	}
	a, err := s.m.resolve(p.Name, kind)
	switch {
	case err != nil:
		return err
	case p.AutoCreated && a.Member != "":
		return nil
	case p.AutoCreated:
		return s.m.checkAutoCreation(a)
	case kind == engine.Queue:
		return nil // An anycast address is nothing but its queue, which the client creates next.
	}
	_, err = s.m.declare(a)
	return err
}

// checkAutoCreation creates nothing. The engine does that on first use, with the rights and the policy of any other protocol.
func (m *machine) checkAutoCreation(a engine.Address) error {
	if found := m.client.Lookup(a); !found.Exists && !found.AutoCreate {
		return engine.Errorf(engine.NotFound, "there is no %s %s, and its policy does not create it on first use: declare it, or check the name", a.Kind, a.Name)
	}
	return nil
}

func (m *machine) declare(a engine.Address) (created bool, err error) {
	if err := m.client.Require(engine.MayCreate, a); err != nil {
		return false, err
	}
	err = m.change("create", a, func(ctx context.Context) (err error) {
		created, err = m.engine.Declare(ctx, a, false)
		return err
	})
	return created, err
}

func (s *clientSession) createQueue(p packet.CreateQueue) (err error) {
	m := s.m
	if len(p.Name) > maxNameBytes {
		return errNameTooLong
	}
	var q coreQueue
	switch namedAsAddress := p.Name == p.Address; {
	case p.Temporary && namedAsAddress && p.Filter == temporaryTopicFilter:
		err = m.createTemporary(engine.Topic, p.Name)
	case p.Routing == packet.Anycast || namedAsAddress && p.Filter == "" && (p.Temporary || p.Routing == packet.Unstated):
		q, err = m.createPlainQueue(p)
	default:
		q, err = m.createSubscription(p)
	}
	s.lastQueue = coreQueue{}
	if err == nil && q.address.Name != "" {
		q.name, q.exists = p.Name, true
		s.lastQueue = q
	}
	return err
}

// argumentsOf translates the settings that a client asks of a new queue, and refuses those that have no counterpart.
func (m *machine) argumentsOf(p packet.CreateQueue, filter string) (engine.Arguments, error) {
	a := p.Attributes
	arguments := engine.Arguments{
		MaxConsumers: int(a.MaxConsumers), PurgeWithoutConsumers: a.PurgeOnNoConsumers, Exclusive: a.Exclusive,
		NonDestructive: a.NonDestructive, LastValueKey: a.LastValueKey, MaxDepth: a.RingSize, Filter: filter,
	}
	if a.LastValue {
		arguments.LastValueKey = cmp.Or(a.LastValueKey, message.PropertyLastValue)
	}
	if a.RingSize > 0 {
		arguments.Overflow = engine.DropOldest
	}
	refuse := func(what, wayOut string) (engine.Arguments, error) {
		return arguments, refusal(packet.CodeUnsupported, "queue %s is asked for with %s: leave that out, and %s", p.Name, what, wayOut)
	}
	switch {
	case a.GroupRebalance || a.GroupFirstKey != "":
		return refuse("group-rebalance or group-first-key", "close a group with JMSXGroupSeq -1")
	case a.ConsumersBeforeDispatch > 0 || a.Disabled:
		return refuse("consumers-before-dispatch, or as disabled", "use the policy start_paused")
	case a.AutoDeleteMessages > 0 || a.AutoDeleteMessages < 0 && a.AutoDeleteDelayMillis > 0:
		return refuse("an auto-delete that drops some messages, or drops them later", "use the policy auto_delete_after or delete_with_last_consumer")
	case a.AutoDeleteMessages < 0:
		arguments.DeleteWithLastConsumer = true
	case a.AutoDelete:
		arguments.AutoDeleteAfter = time.Duration(min(max(a.AutoDeleteDelayMillis, soonestAutoDeleteMillis), math.MaxInt32)) * time.Millisecond
	}
	if arguments != (engine.Arguments{}) && (p.Temporary || !m.client.HasForm(api.QueueArguments)) {
		return refuse("a filter or attributes, such as exclusive, last-value or max-consumers", "give the queue a policy in the broker's configuration")
	}
	return arguments, nil
}

// soonestAutoDeleteMillis is how often Artemis looks for unused queues. Clients count on that time to attach a consumer.
const soonestAutoDeleteMillis = 30_000

func (m *machine) createPlainQueue(p packet.CreateQueue) (coreQueue, error) {
	arguments, err := m.argumentsOf(p, m.selectorOf(p.Filter))
	switch {
	case err != nil:
		return coreQueue{}, err
	case p.Name != p.Address && !p.AutoCreated:
		return coreQueue{}, refusal(packet.CodeUnsupported, "queue %s is asked for on the address %s: name a queue after its address, "+
			"consume from %[2]s::%[1]s, or add a divert from one to the other", p.Name, p.Address)
	case p.Temporary:
		return coreQueue{address: engine.TemporaryAddress(engine.Queue, p.Name)}, m.createTemporary(engine.Queue, p.Name)
	}
	a, err := m.resolve(p.Name, engine.Queue)
	if err != nil {
		return coreQueue{}, err
	}
	q := coreQueue{address: a}
	if p.AutoCreated {
		if err := m.checkAutoCreation(a); err != nil {
			return q, err
		}
		return q, m.client.SetArguments(a, arguments)
	}
	if err := m.client.Require(engine.MayCreate, a); err != nil {
		return q, err
	}
	errExists := refusal(packet.CodeQueueExists, "queue %s already exists", p.Name)
	withArguments := arguments != engine.Arguments{}
	if withArguments && !p.Shared && m.client.Lookup(a).Exists {
		return q, errExists
	}
	// The arguments come first, since changing those of a queue that exists needs more rights. A declared queue is never auto-deleted.
	if err := m.client.SetArguments(a, arguments); err != nil || p.Attributes.AutoDelete {
		return q, err
	}
	created, err := m.declare(a)
	if err == nil && !created && !p.Shared && !withArguments {
		err = errExists
	}
	return q, err
}

func (m *machine) createTemporary(kind engine.Kind, name string) error {
	if _, own := m.temporaries[name]; !own && m.client.Lookup(engine.Address{Name: name}).Exists {
		return refusal(packet.CodeQueueExists, "%s already exists and is not temporary: choose another name", name)
	}
	a, err := m.client.CreateNamedTemporary(kind, name)
	if err != nil {
		return err
	}
	m.temporaries[name] = a
	if _, isShared := sharedTemporaryName(a); isShared {
		m.temporaryKinds.put(name, kind)
	}
	m.forgetAddresses()
	return nil
}

// forgetAddresses is for when the meaning of a name has changed.
func (m *machine) forgetAddresses() {
	m.addresses, m.replyAddresses = session.AddressCache{}, session.AddressCache{}
}

func (m *machine) createSubscription(p packet.CreateQueue) (coreQueue, error) {
	restoring := !p.WantsAnswer
	arguments, err := m.argumentsOf(p, "")
	if err != nil {
		return coreQueue{}, err
	}
	topic, err := m.topicToSubscribe(p.Address, restoring)
	if err == nil && restoring && !p.Temporary {
		err = m.adoptClientID(p.Name)
	}
	if err != nil {
		return coreQueue{}, err
	}
	q := coreQueue{name: p.Name, exists: true, address: topic, subscription: m.subscriptionNamed(p.Name)}
	filter, noLocal := corefilter.CutNoLocal(p.Filter)
	q.selector, q.noLocal = m.selectorOf(filter), noLocal
	if p.Durable {
		q.selector = m.storedSelector(filter)
	}
	if err := checkSelector(q.selector); err != nil {
		return q, err
	}
	if _, member, qualified := strings.Cut(p.Name, "::"); qualified {
		q.subscription = memberSubscription(member)
	}

	switch {
	case p.Temporary && (m.plainJMS() || restoring && !p.AutoCreated):
		q.private, q.subscription = true, engine.Subscription{}
		return q, m.keepSubscription(q, nil)
	case p.Temporary || p.Shared && !p.Durable || !q.subscription.Durable:
		q.temporarilyNamed, q.subscription.Durable = p.Temporary, false
	case !p.Shared:
		if existing := m.findSubscription(p.Name, q.subscription); existing.exists && restoring {
			return existing, nil
		} else if existing.exists {
			return existing, refusal(packet.CodeQueueExists, "the subscription %s already exists", p.Name)
		}
		// An application server attaches many consumers to what JMS would allow only one.
		q.subscription.Shared = q.subscription.Global || m.resourceAdapter
	}
	if q.noLocal && q.subscription.Shared {
		return q, refusal(packet.CodeUnsupported, "the subscription %s may have several consumers, so it cannot be no-local", p.Name)
	}
	release, err := m.client.Subscribe(engine.ConsumerOptions{Address: topic, Subscription: q.subscription, Selector: q.selector, NoLocal: q.noLocal, Arguments: arguments})
	if err != nil || q.subscription.Durable {
		return q, err
	}
	return q, m.keepSubscription(q, release)
}

// topicToSubscribe also makes again the temporary topic of a client that has reconnected.
func (m *machine) topicToSubscribe(address string, restoring bool) (engine.Address, error) {
	topic, err := m.resolve(address, engine.Topic)
	if err != nil {
		return topic, err
	}
	if topic.Kind != engine.Topic {
		return topic, invalid("%s is a queue, and only topics have subscriptions", address)
	}
	topic.Member = ""
	if name, chosenByClient := topic.ClientName(); chosenByClient && restoring {
		err = m.createTemporary(engine.Topic, name)
	}
	return topic, err
}

func (m *machine) keepSubscription(q coreQueue, release func()) error {
	m.dropSubscription(q.name)
	m.subscriptions[q.name] = &ownSubscription{coreQueue: q, release: release}
	if limit := m.engine.Limits().Consumers; len(m.subscriptions) > limit {
		m.dropSubscription(q.name)
		return invalid("the connection has its limit of %d non-durable subscriptions: delete some", limit)
	}
	return nil
}

func (m *machine) dropSubscription(name string) {
	if own := m.subscriptions[name]; own != nil && own.release != nil {
		own.release()
	}
	delete(m.subscriptions, name)
}

// consumerCreated leaves a shared subscription to its consumers, with the last
// of which it ends. It also forgets a private one that got no consumer, since the client will not delete it.
func (m *machine) consumerCreated(queue string, attached bool) {
	if own := m.subscriptions[queue]; own != nil && !own.temporarilyNamed && (!own.private || !attached) {
		m.dropSubscription(queue)
	}
}

func (s *clientSession) deleteQueue(name string) error {
	m := s.m
	queried := s.lastQueue.name == name
	s.lastQueue = coreQueue{}
	if m.subscriptions[name] != nil {
		m.dropSubscription(name)
		return nil
	}
	if a, own := m.temporaries[name]; own {
		delete(m.temporaries, name)
		m.forgetAddresses()
		return m.client.DeleteTemporary(a)
	}
	q, err := m.findQueue(name, m.jms)
	switch {
	case err != nil:
		return err
	case q.exists && q.subscription.Durable && m.plainJMS() && !queried:
		// The JMS client asks this whenever a consumer of "topic::name" closes. That
		// subscription is durable and has other users. Unsubscribing begins with a query.
		return nil
	case q.exists && q.subscription.Durable:
		return m.client.Unsubscribe(q.subscription)
	case m.plainJMS():
		// JMS cannot delete a queue, so a mistaken unsubscribe must not.
		return engine.Errorf(engine.NotFound, "there is no durable subscription or own temporary destination %s", name)
	case !q.exists || q.isSubscription():
		return engine.Errorf(engine.NotFound, "there is no queue %s that this connection can delete", name)
	}
	return m.destroy(q.address, false)
}
