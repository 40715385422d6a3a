package artemis

import (
	"cmp"
	"regexp"
	"strings"
	"sync"
)

// The JMS client rewrites a selector into a Core filter. The engine reads both,
// but compares subscriptions by their text. So filters are stored as the
// application wrote them, and clients of all protocols can share a subscription.
//
// The JMS client deletes a durable subscription whose filter differs from its
// own. So filterOf must undo selectorOf exactly.

// filterNames maps the names that the JMS client rewrites.
var filterNames = map[string]string{
	"JMSDeliveryMode": "AMQDurable", "'PERSISTENT'": "'DURABLE'", "'NON_PERSISTENT'": "'NON_DURABLE'",
	"JMSPriority": "AMQPriority", "JMSTimestamp": "AMQTimestamp", "JMSMessageID": "AMQUserID",
	"JMSExpiration": "AMQExpiration", "JMSXGroupID": "AMQGroupID",
}

// Expressions with Unicode classes are slow to compile, so that is left until their first use.
var (
	// filterToken matches a string or a name.
	filterToken = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`'[^']*'|[\pL\pN_$]+`)
	})
	// durabilityTest matches the one use of AMQDurable whose string is sure to mean a delivery mode.
	durabilityTest = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`AMQDurable\s*(?:=|<>)\s*'(?:NON_)?DURABLE'|` + filterToken().String())
	})
	// noLocalTest is what the JMS client appends for a no-local subscription.
	noLocalTest = regexp.MustCompile(`(?s)(?:^| AND )` + propertyConnection + `<>'.*'$`)
)

// selectorOf returns the selector that the application wrote.
func (m *machine) selectorOf(filter string) string {
	if !m.plainJMS() {
		return filter
	}
	return durabilityTest().ReplaceAllStringFunc(filter, func(token string) string {
		if strings.HasPrefix(token, "AMQDurable") && strings.HasSuffix(token, "'") {
			return strings.NewReplacer("AMQDurable", "JMSDeliveryMode", "DURABLE", "PERSISTENT").Replace(token)
		}
		for jmsName, coreName := range filterNames {
			if token == coreName && token != "AMQDurable" && token[0] != '\'' {
				return jmsName
			}
		}
		return token
	})
}

// verbatimMark starts a stored selector that is reported exactly as it came.
const verbatimMark = "/* as sent */ "

// storedSelector is selectorOf for a durable subscription. A filter that would
// not read back the same is from a client with other rules, and is marked.
func (m *machine) storedSelector(filter string) string {
	if selector := m.selectorOf(filter); m.filterOf(selector, false) == filter {
		return selector
	}
	return verbatimMark + filter
}

// filterOf returns the filter that the client makes of a subscription's selector.
func (m *machine) filterOf(selector string, noLocal bool) string {
	filter, verbatim := strings.CutPrefix(selector, verbatimMark)
	if m.plainJMS() && !verbatim {
		filter = filterToken().ReplaceAllStringFunc(selector, func(token string) string { return cmp.Or(filterNames[token], token) })
	}
	if !noLocal {
		return filter
	}
	if filter != "" {
		filter += " AND "
	}
	return filter + propertyConnection + "<>'" + m.client.Info().ClientID + "'"
}

// cutNoLocal splits the no-local test off a filter.
func cutNoLocal(filter string) (rest string, noLocal bool) {
	rest = noLocalTest.ReplaceAllLiteralString(filter, "")
	return rest, rest != filter
}
