package bridge

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/wagglemq/waggle/artemis/corefilter"
	"github.com/wagglemq/waggle/openwire"
	"github.com/wagglemq/waggle/openwire/command"
)

// survey lists what the broker has, in the order of names.
func (e Endpoint) survey(ctx context.Context) (inv inventory, err error) {
	inv.doubts = map[string]string{}
	if e.speaksOpenWire() {
		err = e.surveyClassic(ctx, &inv)
	} else {
		err = e.surveyArtemis(ctx, &inv)
	}
	slices.SortFunc(inv.queues, func(a, b sourceQueue) int { return strings.Compare(a.name, b.name) })
	inv.queues = slices.CompactFunc(inv.queues, func(a, b sourceQueue) bool { return a.name == b.name })
	return inv, err
}

func (e Endpoint) surveyClassic(ctx context.Context, inv *inventory) error {
	conn, err := e.connectClassic(ctx, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	queues, err := conn.listQueues(ctx)
	if err != nil {
		return err
	}
	for _, queue := range queues {
		q := sourceQueue{name: readable(queue.Name), target: readable(queue.Name), classicConsumer: &command.ConsumerInfo{Destination: queue}}
		if isClassicPattern(q.name) {
			q.skipped = "it is a wildcard, whose consumer would take the messages of other queues"
		} else {
			q.occupied, q.err = conn.holdsAny(ctx, q.classicConsumer)
		}
		inv.queues = append(inv.queues, q)
	}
	subscriptions, err := e.listClassicSubscriptions(ctx)
	if err != nil {
		inv.doubts[subscriptionsPart] = fmt.Sprintf("the source did not list them (%v)", err)
	}
	for _, info := range subscriptions {
		inv.queues = append(inv.queues, e.surveyClassicSubscription(ctx, info))
	}
	inv.notePrepared(conn.countPrepared(ctx))
	return nil
}

func (c classicConn) holdsAny(ctx context.Context, source *command.ConsumerInfo) (bool, error) {
	count, err := c.count(ctx, *source, 1)
	return count > 0, err
}

func (e Endpoint) surveyClassicSubscription(ctx context.Context, info command.ConsumerInfo) sourceQueue {
	name := durableName{readable(info.ClientID), readable(info.Subscription)}
	topic, err := openwire.SourceAddress(info.Destination)
	q := sourceQueue{
		name:         fmt.Sprintf("subscription %q of %q", name.name, name.clientID),
		subscription: &subscription{topic: topic.Name, selector: readable(info.Selector), noLocal: info.NoLocal, names: []durableName{name}, firstIsLikely: true},
		// Classic would replace the subscription, and drop its messages, if the topic, selector or noLocal differed.
		classicConsumer: &command.ConsumerInfo{
			Destination: info.Destination, Selector: info.Selector, NoLocal: info.NoLocal, Subscription: info.Subscription, ClientID: info.ClientID,
		},
	}
	switch {
	case err != nil:
		q.skipped = err.Error()
	case topic.IsComposite():
		q.skipped = "it is to a list of topics: let its application finish it there"
	case strings.HasPrefix(name.name, "NC-DS_"):
		q.skipped = "it forwards to another broker of the network: let that broker take its messages, and import that one too"
	}
	conn, err := e.connectClassic(ctx, info.ClientID)
	if err != nil {
		q.err = fmt.Errorf("%w; stop the application that has this client id", err)
		return q
	}
	defer conn.Close()
	q.occupied, q.err = conn.holdsAny(ctx, q.classicConsumer)
	return q
}

func (e Endpoint) surveyArtemis(ctx context.Context, inv *inventory) error {
	p, err := e.openProbe(ctx)
	if err != nil {
		return err
	}
	defer p.close()
	switch p.product {
	case artemis:
	case classic:
		return errors.New("ActiveMQ Classic lists what it holds only over OpenWire: write --from tcp://HOST:61616, or name the queues")
	default:
		return errors.New("only Artemis and ActiveMQ Classic can be asked what they hold: name the queues")
	}
	m, err := openArtemisManagement(ctx, p)
	if err != nil {
		return err
	}
	for _, name := range m.queues {
		if m.isOwn(name) {
			continue
		}
		q, err := m.readQueue(name)
		if err == nil {
			// A connected client's own queue is worth a line only if it holds messages.
			if q.Durable && !q.isInternal() || q.Messages > 0 || q.Routing == "ANYCAST" && !q.Temporary && !q.isInternal() {
				inv.queues = append(inv.queues, q.asSource())
			}
			continue
		}
		// Artemis may have deleted the queue meanwhile.
		var names []string
		if m.attribute("broker", "queueNames", &names) != nil || slices.Contains(names, name) {
			return fmt.Errorf("reading the queue %s: %w", name, err)
		}
	}
	var prepared []string
	err = m.call("broker", "listPreparedTransactions", "[]", &prepared)
	inv.notePrepared(len(prepared), err)
	return nil
}

// artemisQueue has the attributes of a queue on Artemis.
type artemisQueue struct {
	Name, Address, Routing, Filter string
	Durable, Temporary, Configured bool
	Messages                       int64
}

func (m *artemisManagement) readQueue(name string) (q artemisQueue, err error) {
	q.Name = name
	for attribute, value := range map[string]any{
		"address": &q.Address, "routingType": &q.Routing, "filter": &q.Filter, "durable": &q.Durable,
		"temporary": &q.Temporary, "configurationManaged": &q.Configured, "messageCount": &q.Messages,
	} {
		if err := m.attribute("queue."+name, attribute, value); err != nil {
			return q, err
		}
	}
	return q, nil
}

// isInternal reports a queue of Artemis's own: for a cluster, a mirror, a retroactive address or MQTT's sessions.
func (q *artemisQueue) isInternal() bool {
	return strings.HasPrefix(q.Name, "$.artemis.internal.") || strings.HasPrefix(q.Name, "$ACTIVEMQ_") || strings.HasPrefix(q.Name, "$sys.")
}

func (q *artemisQueue) asSource() sourceQueue {
	s := sourceQueue{name: q.Address + "::" + q.Name, target: q.Name, occupied: q.Messages > 0}
	switch {
	case q.isInternal():
		// Only a cluster's queues hold messages that no other queue has.
		s.occupied = s.occupied && strings.HasPrefix(q.Name, "$.artemis.internal.sf.")
		s.skipped = "it is one of Artemis's own queues"
	case q.Temporary || q.Routing != "ANYCAST" && !q.Durable && !q.Configured:
		s.skipped = "it ends with the connection of its client, which is still running"
	case q.Routing == "ANYCAST" && q.Address == q.Name:
		s.name = q.Name
	case q.Routing == "ANYCAST":
	case strings.HasPrefix(q.Filter, "_AMQ_ORIG_ADDRESS = "):
		// Artemis has made it for the dead letters or expired messages of one address. Here that is a plain queue.
	default:
		s.subscription = q.asSubscription()
	}
	return s
}

var (
	// coreSubscriptionName matches CLIENT.NAME or NAME, in which Artemis's own client escapes dots and backslashes.
	coreSubscriptionName = regexp.MustCompile(`(?s)^(?:((?:[^\\.]|\\.)+)\.)?((?:[^\\.]|\\.)+)$`)
	coreNameUnescaper    = strings.NewReplacer(`\\`, `\`, `\.`, `.`)
)

func (q *artemisQueue) asSubscription() *subscription {
	filter, noLocal := corefilter.CutNoLocal(q.Filter)
	// The selector must read as the application wrote it, or subscribing again would replace the subscription.
	s := &subscription{topic: q.Address, selector: corefilter.ToSelector(filter), noLocal: noLocal, firstIsLikely: true}
	global, isGlobal := strings.CutSuffix(q.Name, ":global") // as AMQP clients name a shared subscription with no client id
	switch core := coreSubscriptionName.FindStringSubmatch(q.Name); {
	case q.Configured || isGlobal:
		s.names = []durableName{{name: global}}
	case core != nil:
		s.names = []durableName{{coreNameUnescaper.Replace(core[1]), coreNameUnescaper.Replace(core[2])}, {name: q.Name}}
	default:
		// Other clients escape nothing, so any dot may be the one after the client id.
		s.names, s.firstIsLikely = []durableName{{name: q.Name}}, false
		for i, r := range q.Name {
			if r == '.' {
				s.names = append(s.names, durableName{q.Name[:i], q.Name[i+1:]})
			}
		}
	}
	return s
}
