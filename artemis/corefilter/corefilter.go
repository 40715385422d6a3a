// Package corefilter converts between a JMS selector and the filter that
// Artemis's JMS client makes of it. It is not a supported API.
//
// The client deletes a durable subscription whose filter differs from its own.
// So [FromSelector] must undo [ToSelector] exactly.
package corefilter

import (
	"cmp"
	"regexp"
	"strings"
	"sync"
)

// ConnectionProperty names the connection that sent a message, for no-local subscriptions.
const ConnectionProperty = "__AMQ_CID"

// coreNames maps the names that the JMS client rewrites.
var coreNames = map[string]string{
	"JMSDeliveryMode": "AMQDurable", "'PERSISTENT'": "'DURABLE'", "'NON_PERSISTENT'": "'NON_DURABLE'",
	"JMSPriority": "AMQPriority", "JMSTimestamp": "AMQTimestamp", "JMSMessageID": "AMQUserID",
	"JMSExpiration": "AMQExpiration", "JMSXGroupID": "AMQGroupID",
}

// Expressions with Unicode classes are slow to compile, so that is left until their first use.
var (
	// stringOrName matches a quoted string or a name, so that names inside strings are not rewritten.
	stringOrName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`'[^']*'|[\pL\pN_$]+`)
	})
	// durabilityTestOrToken also matches the one use of AMQDurable whose string is sure to mean a delivery mode.
	durabilityTestOrToken = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`AMQDurable\s*(?:=|<>)\s*'(?:NON_)?DURABLE'|` + stringOrName().String())
	})
	// noLocalTest is what the JMS client appends for a no-local subscription.
	noLocalTest = regexp.MustCompile(`(?s)(?:^| AND )` + ConnectionProperty + `<>'.*'$`)
)

// ToSelector returns the selector that the application wrote.
func ToSelector(filter string) string {
	return durabilityTestOrToken().ReplaceAllStringFunc(filter, func(token string) string {
		if strings.HasPrefix(token, "AMQDurable") && strings.HasSuffix(token, "'") {
			return strings.NewReplacer("AMQDurable", "JMSDeliveryMode", "DURABLE", "PERSISTENT").Replace(token)
		}
		// Outside such a comparison, the string 'DURABLE' may be the application's own text. So strings
		// stay as they are, and so does AMQDurable, whose values they would have to match.
		for jmsName, coreName := range coreNames {
			if token == coreName && token != "AMQDurable" && token[0] != '\'' {
				return jmsName
			}
		}
		return token
	})
}

// FromSelector returns the filter that the JMS client makes of a selector.
func FromSelector(selector string) string {
	return stringOrName().ReplaceAllStringFunc(selector, func(token string) string { return cmp.Or(coreNames[token], token) })
}

// AddNoLocal appends the test that keeps a client's own messages out of its subscription.
func AddNoLocal(filter, clientID string) string {
	if filter != "" {
		filter += " AND "
	}
	return filter + ConnectionProperty + "<>'" + clientID + "'"
}

// CutNoLocal splits the no-local test off a filter.
func CutNoLocal(filter string) (rest string, noLocal bool) {
	rest = noLocalTest.ReplaceAllLiteralString(filter, "")
	return rest, rest != filter
}
