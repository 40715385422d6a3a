package engine

import (
	"context"
	"slices"
	"strings"

	"github.com/wagglemq/waggle/engine/selector"
	"github.com/wagglemq/waggle/internal/pattern"
)

// Subscription names a durable or shared subscription to a topic.
type Subscription struct {
	Name    string
	Durable bool
	Shared  bool
	Global  bool // not scoped by the client id
}

// SubscriptionInfo is how a durable subscription was made.
type SubscriptionInfo struct {
	Topic, Selector string
	NoLocal, Shared bool
}

// ConsumerOptions describe a consumer.
type ConsumerOptions struct {
	Address      Address
	Selector     string       // refused as Invalid, with the position
	Subscription Subscription // zero: a private subscription, if Address is a topic
	NoLocal      bool
	Browse       bool
	Exclusive    bool // while it is attached, one consumer gets everything
	// Private refuses, with InUse, to share the queue with the consumers of another connection.
	Private  bool
	Priority int
	// WindowBytes, if positive, stops deliveries while this much is held.
	WindowBytes int64
	// Operator marks a management job: it needs MayBrowse or MayManage, creates
	// nothing, may name a subscription's queue, ignores pause, exclusivity and
	// groups, also gets scheduled messages, and is not counted. As a browser it
	// also sees messages in flight. What it accepts counts as Dropped.
	Operator bool
	// IDs, if set, limits the consumer to these messages.
	IDs []MessageID
	// Owner is for the adapter: Consumer.Owner returns it.
	Owner any
}

// Consume attaches a consumer with no credit.
func (c *Conn) Consume(o ConsumerOptions) (*Consumer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flush()
	e := c.engine
	if c.closed {
		return nil, c.closedError()
	} else if limit := e.Limits().Consumers; len(c.consumers) >= limit {
		return nil, Errorf(LimitExceeded, "the connection has its limit of %d consumers; close some, or raise the limit", limit)
	}
	// With no kind stated, a client's terms for the other kind are no error.
	stated := o.Address.Kind
	if o.Address = e.resolveKind(o.Address); stated == AnyKind && o.Address.Kind == Queue {
		o.Subscription = Subscription{}
	} else if stated == AnyKind && o.Address.Member == "" {
		o.Browse = false
	}
	consumer, err := e.newConsumer(o, c.stringHeaders)
	if err != nil {
		return nil, err
	}
	consumer.conn = c
	generation := e.generation.Load()
	if err := consumer.authorize(); err != nil {
		return nil, err
	}
	for attached := false; !attached; {
		q, err := c.queueFor(consumer, o)
		if err == nil && o.Exclusive {
			err = e.ensureHome(q, nil)
		}
		if err != nil {
			return nil, err
		} else if attached, err = c.attach(consumer, q); err != nil {
			return nil, err
		}
	}
	if c.consumers == nil {
		c.consumers = map[*Consumer]struct{}{}
	}
	c.consumers[consumer] = struct{}{}
	if consumer.feed != "" {
		e.openFeed(consumer.feed)
	}
	if consumer.feed != "" || consumer.borrower != nil {
		e.syncPeers()
	}
	if c.identity != nil && e.generation.Load() != generation {
		consumer.reauthorize() // Reauthorize may have passed before it was attached
	}
	return consumer, nil
}

func (e *Engine) newConsumer(o ConsumerOptions, convert bool) (*Consumer, error) {
	compiled, err := selector.Compile(o.Selector, convert)
	if err != nil {
		return nil, Errorf(Invalid, "%v", err)
	}
	c := &Consumer{
		id: e.lastHolder.Add(1), owner: o.Owner, address: o.Address, selector: compiled, convert: convert && compiled != nil,
		priority: o.Priority, windowBytes: o.WindowBytes, since: e.nowMillis(),
		browser: o.Browse, operator: o.Operator, exclusive: o.Exclusive, private: o.Private,
	}
	if o.IDs != nil {
		c.ids = make(map[MessageID]struct{}, len(o.IDs))
		for _, id := range o.IDs {
			c.ids[id] = struct{}{}
		}
	}
	return c, nil
}

func (c *Consumer) authorize() error {
	a, right := Address{Kind: c.address.Kind, Name: c.address.Name}, MayConsume
	conn, e := c.conn, c.conn.engine
	switch {
	case c.operator && !c.browser || c.operator && a.Temporary():
		right = MayManage
	case c.browser:
		right = MayBrowse
	}
	if c.operator {
		a = e.guardOf(a)
	}
	if c.operator && conn.identity != nil && conn.identity.Allowed(MayManage, a) {
		return nil
	}
	return conn.require(right, a)
}

// queueFor finds or makes the queue that a consumer attaches to.
func (c *Conn) queueFor(consumer *Consumer, o ConsumerOptions) (*queue, error) {
	e, a := c.engine, o.Address
	if _, own := c.temporaries[a]; a.Temporary() && !own && !o.Operator {
		if q, t := e.lookup(a); q == nil && t == nil && !e.existsElsewhere(a) {
			return nil, notFound(a)
		}
		c.reportDenied(MayConsume, a)
		return nil, Errorf(Unauthorized, "only the connection that made the temporary %s %s may consume from it", a.Kind, a.Name)
	}
	switch {
	case a.Kind == Topic && (o.Browse || o.Operator) && a.Member == "":
		return nil, Errorf(Invalid, "topic %s holds no messages to browse; browse one of its subscriptions", a.Name)
	case a.Kind == Topic:
		return c.subscriptionFor(consumer, o)
	case o.Subscription != Subscription{}:
		return nil, Errorf(Invalid, "%s is a queue, and only topics have subscriptions; use /topic/%s", a.Name, a.Name)
	case isHiddenName(a.Name) || isSubscriptionName(a.Name) && !o.Operator:
		return nil, errReservedName(a)
	case !o.Operator:
		q, _, err := e.destination(c, a)
		return q, err
	}
	if q, _ := e.lookup(a); q != nil {
		return q, nil
	} else if !e.existsElsewhere(a) {
		return nil, notFound(a)
	}
	return e.newQueue(e.newID(), definition{Name: a.Name, Volatile: true}) // only a place to attach
}

func (c *Conn) subscriptionFor(consumer *Consumer, o ConsumerOptions) (*queue, error) {
	e, a, sub := c.engine, o.Address, o.Subscription
	if a.Temporary() && sub.Durable {
		return nil, Errorf(Invalid, "a temporary topic ends with its connection, so it takes no durable subscription; use a named topic")
	}
	wild := pattern.Wild(a.Name)
	if !wild {
		if _, _, err := e.destination(c, Address{Kind: Topic, Name: a.Name}); err != nil {
			return nil, err
		}
	} else if c.identity != nil {
		consumer.guard = &topicGuard{identity: c.identity}
	}
	b := &binding{Topic: a.Name}
	if a.Member != "" {
		// As on a queue, the selector stays with the consumer.
		sub = Subscription{Name: a.Member, Durable: true, Shared: true, Global: true}
		switch known := e.entry(memberQueue(a.Member)).Binding; {
		case known != nil && known.Topic == a.Name:
			b = known
		case known != nil:
			// Replacing it, as JMS does for a changed subscription, would drop another topic's messages.
			return nil, Errorf(InUse, "%s is a subscription of another topic; use another name after ::", a.Member)
		case !consumer.keepsGroups():
			// Making a subscription takes more than the right to look.
			if err := c.require(MayConsume, Address{Kind: Topic, Name: a.Name}); err != nil {
				return nil, err
			}
		}
	} else if compiled, _ := selector.Compile(o.Selector, c.stringHeaders); compiled != nil {
		b.Selector, b.Convert, consumer.selector = o.Selector, c.stringHeaders, nil
	}
	if o.NoLocal && !sub.Shared {
		b.NoLocal = c.publisherName(sub.Durable)
	}
	name, err := c.subscriptionName(sub)
	if err != nil {
		return nil, err
	}
	if b.Name == "" {
		if b.Name, b.Shared = sub.Name, sub.Shared; !sub.Global && sub.Name != "" {
			b.ClientID = c.info.ClientID
		}
	}
	if sub.Durable {
		return e.durableSubscription(e.tasks.context, c, name, b)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	q := e.queues[name]
	if q != nil && !q.def.Binding.same(b) && !e.deleteQueue(q, q.unused) {
		return nil, errSubscriptionDiffers(q)
	} else if q = e.queues[name]; q != nil {
		return q, nil
	} else if err := e.checkRoom(); err != nil {
		return nil, err
	}
	if e.cluster != nil && !sub.Shared {
		consumer.feed = a.Name
	}
	return e.createQueue(definition{Name: name, Binding: b, Volatile: true})
}

// same ignores which protocol made the subscription.
func (b *binding) same(other *binding) bool {
	return b.Topic == other.Topic && b.Selector == other.Selector && b.NoLocal == other.NoLocal && b.Shared == other.Shared
}

func errSubscriptionDiffers(q *queue) error {
	return Errorf(InUse, "%s is in use with another topic, selector or no-local setting; close its consumers first, or use another name",
		q.description())
}

var nameEscaper = strings.NewReplacer("%", "%25", ":", "%3A")

func subscriptionQueueName(sub Subscription, clientID string) string {
	name := sharedPrefix
	if sub.Durable {
		name = durablePrefix
	}
	if !sub.Global {
		name += nameEscaper.Replace(clientID) + ":"
	}
	return name + nameEscaper.Replace(sub.Name)
}

func (c *Conn) subscriptionName(sub Subscription) (string, error) {
	if !sub.Durable && !sub.Shared {
		return subscriberPrefix + c.engine.newName(), nil
	} else if !sub.Global && c.info.ClientID == "" {
		return "", Errorf(Invalid, "subscription %q needs a client id; set one when connecting", sub.Name)
	}
	return subscriptionQueueName(sub, c.info.ClientID), checkName("subscription name", sub.Name)
}

// durableSubscription makes a subscription, or replaces an idle one that differs.
func (e *Engine) durableSubscription(ctx context.Context, c *Conn, name string, b *binding) (*queue, error) {
	a := Address{Kind: Queue, Name: name}
	for {
		q, _ := e.lookup(a)
		if q != nil && q.def.Binding.same(b) {
			return q, nil
		}
		if err := e.mayReplace(c, q, b); err != nil {
			return nil, err
		}
		err := e.updateEntry(ctx, a, func(en *entry) error {
			if en.Binding != nil && !en.Binding.same(b) {
				en.Generation++
			} else if en.Binding != nil {
				return nil
			}
			en.Binding = b
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
}

func (e *Engine) mayReplace(c *Conn, q *queue, b *binding) error {
	if q == nil {
		e.mu.RLock()
		defer e.mu.RUnlock()
		return e.checkRoom()
	} else if err := c.require(MayConsume, q.address()); err != nil {
		return err
	} else if q.def.Binding.ClientID == "" && c.require(MayDelete, q.address()) != nil {
		return Errorf(Unauthorized, "%s exists with another topic or selector, and replacing it needs the right to delete", q.description())
	} else if q.def.Binding.Shared != b.Shared {
		return Errorf(InUse, "%s exists, and a shared and an unshared subscription cannot have one name; unsubscribe it, or use another name",
			q.description())
	} else if q.inUse() {
		return errSubscriptionDiffers(q)
	}
	return nil
}

// unused reports whether no client, on any node, is attached or holds a message. It needs q.mu.
func (q *queue) unused() bool {
	if q.active == nil {
		return true
	}
	for _, c := range q.holders {
		if c.keepsGroups() || c.collects && q.def.Binding != nil {
			return false
		}
	}
	return true
}

func (q *queue) inUse() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return !q.unused()
}

// attach returns false if the queue has just been deleted.
func (c *Conn) attach(consumer *Consumer, q *queue) (attached bool, err error) {
	e := c.engine
	e.with(q, func(s *step) {
		b := q.def.Binding
		if q.deleted.Load() {
			return
		} else if b != nil && !b.Shared && consumer.keepsGroups() && slices.ContainsFunc(q.consumers, (*Consumer).keepsGroups) {
			err = Errorf(InUse, "%s already has a consumer; close that one, or use a shared subscription", q.description())
			return
		} else if slices.ContainsFunc(q.consumers, consumer.clashesWith) {
			err = Errorf(InUse, "%s is private to one connection at a time; close the other connection's consumers first", q.description())
			return
		}
		attached = true
		q.attach(consumer, s.now)
		if consumer.guard != nil && !b.Shared {
			q.filter.subscriber.Store(&c.identity)
		}
		if e.cluster != nil && consumer.feed == "" && (q.owner == nil || consumer.operator) {
			e.startBorrowing(consumer, nil)
		}
	})
	return attached, err
}

func (c *Consumer) clashesWith(other *Consumer) bool {
	return (c.private || other.private) && c.conn != other.conn && c.keepsGroups() && other.keepsGroups()
}

// endIfUnsubscribed ends a non-durable subscription with its last consumer.
func (e *Engine) endIfUnsubscribed(q *queue) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.deleteQueue(q, func() bool { return !slices.ContainsFunc(q.consumers, func(c *Consumer) bool { return !c.operator }) })
}

func (e *Engine) subscriberLeft(c *Consumer) {
	if e.endIfUnsubscribed(c.queue); c.feed != "" {
		e.closeFeed(c.feed)
	}
}

func (c *Conn) durableQueue(sub Subscription) (*queue, error) {
	sub.Durable = true
	name, err := c.subscriptionName(sub)
	if err != nil {
		return nil, err
	}
	q, _ := c.engine.lookup(Address{Kind: Queue, Name: name})
	if q == nil {
		return nil, Errorf(NotFound, "there is no durable subscription %q for this client", sub.Name)
	}
	return q, c.require(MayConsume, q.address())
}

// FindSubscription looks a durable subscription up by Name and Global: NotFound if there is none.
func (c *Conn) FindSubscription(sub Subscription) (SubscriptionInfo, error) {
	q, err := c.durableQueue(sub)
	if err != nil {
		return SubscriptionInfo{}, err
	}
	return q.def.Binding.info(), nil
}

func (b *binding) info() SubscriptionInfo {
	return SubscriptionInfo{Topic: b.Topic, Selector: b.Selector, NoLocal: b.NoLocal != "", Shared: b.Shared}
}

// Unsubscribe deletes a durable subscription: InUse while it has a consumer.
func (c *Conn) Unsubscribe(sub Subscription) error {
	c.Flush()
	q, err := c.durableQueue(sub)
	if err == nil && sub.Global { // it is nobody's own
		err = c.require(MayDelete, q.address())
	}
	if err != nil {
		return err
	} else if c.engine.syncPeers(); q.inUse() {
		return Errorf(InUse, "%s is in use; close its consumers and end their transactions first", q.description())
	}
	return c.engine.entomb(c.engine.tasks.context, q.def.Name)
}

// topicGuard keeps a wildcard consumer from the topics that its user may not read.
type topicGuard struct {
	identity Identity
	last     string
	allowed  bool
}

func (g *topicGuard) allows(a Address) bool {
	if a.Name != g.last {
		g.last, g.allowed = a.Name, g.identity.Allowed(MayConsume, a)
	}
	return g.allowed
}

// Reauthorize checks open connections and consumers against their identities again.
func (e *Engine) Reauthorize() {
	e.generation.Add(1)
	e.checkLogins()
	for _, q := range e.allQueues() {
		var consumers []*Consumer
		q.mu.Lock()
		if q.active != nil {
			consumers = slices.Clone(q.consumers)
		}
		q.mu.Unlock()
		for _, c := range consumers {
			if c.conn != nil && c.conn.identity != nil {
				c.reauthorize()
			}
		}
	}
}

func (c *Consumer) reauthorize() {
	q, err := c.queue, c.authorize()
	q.engine.with(q, func(s *step) {
		if err != nil && !c.closed {
			q.evict(s, c, err)
		} else if c.guard != nil {
			c.guard.last = ""
			q.rewind(0)
		}
	})
}
