package artemis

import (
	"cmp"

	"github.com/wagglemq/waggle/artemis/corefilter"
	"github.com/wagglemq/waggle/artemis/packet"
	"github.com/wagglemq/waggle/engine"
)

// coreQueue is what Core calls a queue: a queue of the engine, or a subscription.
type coreQueue struct {
	name   string
	exists bool
	// autoCreate means that a queue of this name would be created on first use.
	autoCreate bool
	// address is the queue itself, or the subscription's topic.
	address engine.Address
	// boundTo is the address of a queue that is named as "address::queue".
	boundTo string

	// The rest is for subscriptions. A private one has no subscription name, and
	// exists in the engine only while its consumer does.
	subscription     engine.Subscription
	selector         string
	noLocal, inUse   bool
	private          bool
	temporarilyNamed bool // the Core API made it as a temporary queue
}

func (q *coreQueue) isSubscription() bool { return q.address.Kind == engine.Topic }

func (s *clientSession) handleNamed(t packet.Type, name string) {
	var frame []byte
	var err error
	switch {
	case len(name) > maxNameBytes:
		err = errNameTooLong
	case t == packet.TypeAddressQuery:
		var info packet.AddressInfo
		info, err = s.queryAddress(name)
		frame = info.Append(nil, s.channel, s.m.version)
	case t == packet.TypeQueueQuery:
		var info packet.QueueInfo
		info, err = s.queryQueue(name)
		frame = info.Append(nil, s.channel)
	default:
		s.answerWhenDurable(answerIf(true), s.deleteQueue(name))
		return
	}
	if err != nil {
		s.answer(answerIf(true), err)
		return
	}
	s.answerWith(frame)
}

// queryAddress answers for the queue and the topic of a name together, since the request does not say which it means.
func (s *clientSession) queryAddress(name string) (packet.AddressInfo, error) {
	m := s.m
	s.lastAddress, s.lastQueue = name, coreQueue{}
	if name == managementAddress {
		return packet.AddressInfo{Exists: true, Queues: []string{name}, Anycast: true, Multicast: true}, nil
	}
	a, err := m.resolve(name, engine.AnyKind)
	if err != nil {
		return packet.AddressInfo{}, err
	}
	var queue, topic engine.Existence
	if a.Kind != engine.Topic {
		queue = m.client.Lookup(engine.Address{Kind: engine.Queue, Name: cmp.Or(a.Member, a.Name)})
	}
	if a.Kind != engine.Queue {
		topic = m.client.Lookup(engine.Address{Kind: engine.Topic, Name: a.Name})
	}
	if a.Member != "" && a.Kind == engine.Topic {
		_, queue.Exists = m.engine.DeclaredSubscription(a.Member)
		queue.AutoCreate = true
	}
	info := packet.AddressInfo{
		Exists: queue.Exists || topic.Exists, Anycast: queue.Exists || queue.AutoCreate, Multicast: topic.Exists || topic.AutoCreate,
		AutoCreateQueues: queue.AutoCreate, AutoCreateAddresses: queue.AutoCreate || topic.AutoCreate,
	}
	if queue.Exists || a.Temporary() && topic.Exists {
		info.Queues = []string{name}
	}
	if queue.Exists && a.Member != "" {
		info.Queues = append(info.Queues, a.Member)
	}
	if a.Temporary() {
		// By this list the client knows whether a temporary topic still has subscribers.
		for _, own := range m.subscriptions {
			if own.address == a {
				info.Queues = append(info.Queues, own.name)
			}
		}
	}
	return info, nil
}

func (s *clientSession) queryQueue(name string) (packet.QueueInfo, error) {
	m := s.m
	if name == managementAddress {
		return packet.QueueInfo{Exists: true, Name: name, Address: name, Routing: packet.Anycast, Durable: true}, nil
	}
	// JMS asks about a queue's address before it asks about the queue.
	q, err := m.findQueue(name, m.jms && name != s.lastAddress)
	if err != nil {
		return packet.QueueInfo{}, err
	}
	s.lastQueue = q
	info := q.info()
	switch {
	case !q.exists:
	case q.isSubscription():
		info.Filter = m.filterOf(q.selector, q.noLocal)
		// The last consumer of a non-durable one may leave at any time, so JMS must always create it.
		info.Exists = q.subscription.Durable || !m.jms || q.private || q.temporarilyNamed
		if q.inUse {
			info.Consumers = 1
		}
	case !m.jms:
		m.addCounts(&info, q.address)
	case q.address.Temporary():
		info.Consumers = m.countConsumers(q.address)
	case m.client.Lookup(engine.Address{Kind: engine.Topic, Name: name}).Exists:
		// The client may want a shared subscription that is named after its topic.
		// Seeing another address makes it say so, by creating the subscription.
		info.Address = replyToPrefixes[0] + name
	}
	return info, nil
}

// addCounts asks every node. JMS needs no counts, and asks about a queue far too often for that.
func (m *machine) addCounts(info *packet.QueueInfo, queue engine.Address) {
	if !queue.Temporary() && !m.allowed(queue, viewRights...) {
		return
	}
	if detail, err := m.engine.Queue(queue.Name); err == nil {
		info.Consumers, info.Messages = int32(detail.Consumers), detail.Depth
	}
}

func (m *machine) countConsumers(queue engine.Address) (count int32) {
	for _, s := range m.sessions {
		for _, c := range s.consumers {
			if !c.browser && c.Address() == queue {
				count++
			}
		}
	}
	return count
}

// findQueue looks a name up. If a queue and a subscription both have it, subscriptionFirst decides.
func (m *machine) findQueue(name string, subscriptionFirst bool) (coreQueue, error) {
	if own := m.subscriptions[name]; own != nil {
		return own.coreQueue, nil
	}
	sub := m.findSubscription(name, m.subscriptionNamed(name))
	if sub.exists && subscriptionFirst {
		return sub, nil
	}
	a, err := m.resolve(name, engine.Queue)
	switch {
	case err != nil:
		return coreQueue{}, err
	case a.Member != "" && a.Kind == engine.Topic:
		return m.findSubscription(name, memberSubscription(a.Member)), nil
	case a.Kind == engine.Topic:
		return coreQueue{name: name}, nil
	}
	var boundTo string
	if a.Member != "" {
		boundTo, a = a.Name, engine.Address{Kind: engine.Queue, Name: a.Member}
	}
	found := m.client.Lookup(a)
	if !found.Exists && sub.exists {
		return sub, nil
	}
	return coreQueue{name: name, address: a, boundTo: boundTo, exists: found.Exists, autoCreate: found.AutoCreate}, nil
}

// findSubscription takes one that the user may not consume from for missing. Creating it is then refused.
func (m *machine) findSubscription(name string, sub engine.Subscription) coreQueue {
	found, err := m.client.FindSubscription(sub)
	if err != nil {
		return coreQueue{name: name}
	}
	sub.Shared = found.Shared
	return coreQueue{
		name: name, exists: true, address: engine.Address{Kind: engine.Topic, Name: found.Topic},
		subscription: sub, selector: found.Selector, noLocal: found.NoLocal, inUse: found.InUse,
	}
}

// queueToConsume finds a new consumer's queue, which is usually the one that the client has just asked about or created.
func (s *clientSession) queueToConsume(p packet.CreateConsumer) (coreQueue, error) {
	last := s.lastQueue
	s.lastQueue = coreQueue{}
	if last.name == p.Queue && last.exists {
		return last, nil
	}
	q, err := s.m.findQueue(p.Queue, false)
	// JMS has asked for the queue's creation before. The Core API expects a missing one to be refused.
	if err == nil && !q.exists && (!s.m.jms && p.WantsAnswer || q.address.Name == "") {
		err = engine.Errorf(engine.NotFound, "there is no queue or subscription %s: create it first", p.Queue)
	}
	return q, err
}

func (q *coreQueue) consumerOptions(selector string, browse bool) (engine.ConsumerOptions, error) {
	options := engine.ConsumerOptions{Address: q.address, Browse: browse}
	if q.boundTo != "" {
		options.Address.Name, options.Address.Member = q.boundTo, q.address.Name
	}
	// JMS repeats a subscription's filter for its consumer. On a queue, no-local has no meaning.
	options.Selector, _ = corefilter.CutNoLocal(selector)
	switch {
	case q.private && options.Selector != "" && options.Selector != q.selector:
		return options, invalid("the consumer of %s has another filter than its queue: give the filter to the queue alone", q.name)
	case q.private:
		options.Selector, options.NoLocal = q.selector, q.noLocal
	case q.isSubscription():
		options.Subscription, options.Existing = q.subscription, true
	}
	return options, nil
}

func (q *coreQueue) info() packet.QueueInfo {
	info := packet.QueueInfo{Exists: q.exists, Name: q.name, AutoCreate: q.autoCreate, Routing: routingOf(q.address)}
	if q.exists {
		info.Address = coreName(q.address)
		info.Temporary = q.private || q.temporarilyNamed || q.address.Temporary() && !q.isSubscription()
		info.Durable = q.subscription.Durable || !q.isSubscription() && !info.Temporary
	}
	return info
}

// restorableInfo describes a new consumer's queue. A client that reconnects asks
// for the creation of exactly this, if it is not durable or is marked as
// auto-created, and only so can the broker know what the consumer's name means.
func (m *machine) restorableInfo(q coreQueue) packet.QueueInfo {
	q.exists = true
	info := q.info()
	info.AutoCreated, info.Filter = !q.private, q.selector
	if q.private {
		info.Filter = m.filterOf(q.selector, q.noLocal) // It must match the filter that the consumer repeats.
	}
	if q.isSubscription() {
		info.Address = q.address.Name // In full, so that a temporary topic is known for one.
	}
	return info
}
