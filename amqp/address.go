package amqp

import (
	"strconv"
	"strings"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/codec"
	"github.com/wagglemq/waggle/protocol/message"
)

// The capabilities of a terminus.
const (
	capabilityQueue          codec.Symbol = "queue"
	capabilityTopic          codec.Symbol = "topic"
	capabilityTemporaryQueue codec.Symbol = "temporary-queue"
	capabilityTemporaryTopic codec.Symbol = "temporary-topic"
	capabilityShared         codec.Symbol = "shared"
	capabilityGlobal         codec.Symbol = "global"
)

func kindOf(capabilities []codec.Symbol) engine.Kind {
	for _, capability := range capabilities {
		switch capability {
		case capabilityQueue, capabilityTemporaryQueue:
			return engine.Queue
		case capabilityTopic, capabilityTemporaryTopic:
			return engine.Topic
		}
	}
	return engine.AnyKind
}

// kindCapabilities returns those of asked that are true of a destination of this kind.
func kindCapabilities(asked []codec.Symbol, kind engine.Kind) []codec.Symbol {
	if kind == engine.Topic {
		return supported(asked, capabilityTopic, capabilityTemporaryTopic, capabilityShared, capabilityGlobal)
	}
	return supported(asked, capabilityQueue, capabilityTemporaryQueue)
}

// parseAddress reads an address and the consumer options after its "?".
// Producers ignore those, because JMS programs use one Destination for both.
func parseAddress(text string, hint engine.Kind) (options engine.ConsumerOptions, err error) {
	if name, query, _ := strings.Cut(text, "?"); strings.Contains(query, "=") {
		text = name
		for pair := range strings.SplitSeq(query, "&") {
			if err := setAddressOption(&options, pair); err != nil {
				return options, err
			}
		}
	}
	options.Address, err = engine.ParseAddress(text, hint)
	return options, err
}

func setAddressOption(options *engine.ConsumerOptions, pair string) (err error) {
	switch key, value, _ := strings.Cut(pair, "="); key {
	case "consumer-priority", "consumer.priority":
		if options.Priority, err = strconv.Atoi(value); err != nil {
			return engine.Errorf(engine.Invalid, "the address option %s is %q: use a whole number", key, value)
		}
	case "exclusive", "consumer.exclusive":
		if options.Exclusive, err = strconv.ParseBool(value); err != nil {
			return engine.Errorf(engine.Invalid, "the address option %s is %q: use true or false", key, value)
		}
	default:
		return engine.Errorf(engine.Invalid, "the address option %q is unknown: use consumer-priority or consumer.exclusive here, and a policy for a queue's settings", key)
	}
	return nil
}

// route is a parsed "to" field.
type route struct {
	hint    engine.Kind
	address engine.Address
}

// maxRoutes bounds the cache that saves the relay a string for each message.
const maxRoutes = 256

// relayTarget finds where a message on the anonymous relay goes. The engine
// checks the right to send there.
func (c *conn) relayTarget(m *message.Message) (*engine.Target, error) {
	to, hint := m.Field(message.FieldTo).Bytes(), destinationKind(m)
	if len(to) == 0 {
		return nil, engine.Errorf(engine.NotFound, "the message has no \"to\" address, and its link has none either: set one of them")
	}
	known, ok := c.routes[string(to)]
	if !ok || known.hint != hint {
		text := string(to)
		options, err := parseAddress(text, hint)
		if err != nil {
			return nil, err
		}
		if c.routes == nil || len(c.routes) >= maxRoutes {
			c.routes = map[string]route{}
		}
		known = route{hint: hint, address: options.Address}
		if len(text) <= engine.MaxNameLength {
			c.routes[text] = known
		}
	}
	return c.client.Target(known.address)
}

// destinationKind reads what JMS clients note about the "to" field.
func destinationKind(m *message.Message) engine.Kind {
	kind, ok := m.Annotation(message.AnnotationDestination).Int()
	switch {
	case !ok:
		return engine.AnyKind
	case kind == int64(message.DestinationTopic) || kind == int64(message.DestinationTemporaryTopic):
		return engine.Topic
	default:
		return engine.Queue
	}
}
