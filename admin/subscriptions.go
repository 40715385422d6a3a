package admin

import (
	"strings"

	"github.com/wagglemq/waggle/admin/api"
	"github.com/wagglemq/waggle/engine"
)

// A shared durable subscription has two names: its address, /topic/TOPIC::NAME,
// and its queue's, durable:NAME. The queue routes take either.

const durablePrefix = "durable:"

var (
	subscriptionEscaper   = strings.NewReplacer("%", "%25", ":", "%3A")
	subscriptionUnescaper = strings.NewReplacer("%25", "%", "%3A", ":")
)

// subscriptionQueue is the name that the engine gives to a shared durable subscription's queue.
func subscriptionQueue(name string) string { return durablePrefix + subscriptionEscaper.Replace(name) }

func isSubscription(a engine.Address) bool { return a.Kind == engine.Topic && a.Member != "" }

// queueOrSubscription reads the path's name as a queue. A subscription's address
// stands for its queue, to a caller with one of the rights on the topic.
func (c *Call) queueOrSubscription(anyOf ...engine.Permission) (engine.Address, error) {
	a, err := engine.ParseAddress(c.Path("name"), engine.Queue)
	if err != nil || !isSubscription(a) {
		return c.destination(engine.Queue)
	}
	if err := c.require(topicAddress(a.Name), anyOf...); err != nil {
		return a, err
	}
	if known, exists := c.Engine.DeclaredSubscription(a.Member); !exists || known.Topic != a.Name {
		return a, refuse(api.CodeNotFound, "the topic %q has no subscription %q: list them with `waggle topic subscriptions` or GET %s/subscriptions", a.Name, a.Member, api.Prefix)
	}
	return queueAddress(subscriptionQueue(a.Member)), nil
}

// consumable turns a shared durable subscription's queue into its address, by
// which alone the engine lets it be consumed. Any other address stays as it is.
func (c *Call) consumable(a engine.Address) engine.Address {
	name := subscriptionUnescaper.Replace(strings.TrimPrefix(a.Name, durablePrefix))
	if a == queueAddress(subscriptionQueue(name)) {
		if known, exists := c.Engine.DeclaredSubscription(name); exists {
			return engine.Address{Kind: engine.Topic, Name: known.Topic, Member: name}
		}
	}
	return a
}
