package artemis

import (
	"strings"

	"github.com/wagglemq/waggle/artemis/corefilter"
)

// The JMS client rewrites a selector into a Core filter. The engine reads both,
// but compares subscriptions by their text. So filters are stored as the
// application wrote them, and clients of all protocols can share a subscription.

// selectorOf returns the selector that the application wrote.
func (m *machine) selectorOf(filter string) string {
	if !m.plainJMS() {
		return filter
	}
	return corefilter.ToSelector(filter)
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
		filter = corefilter.FromSelector(selector)
	}
	if noLocal {
		return corefilter.AddNoLocal(filter, m.client.Info().ClientID)
	}
	return filter
}
