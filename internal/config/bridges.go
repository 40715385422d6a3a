package config

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/engine/selector"
	"github.com/wagglemq/waggle/internal/util/pattern"
)

// The directions of a [Bridge].
const (
	Push = "push"
	Pull = "pull"
)

// Bridge moves messages between this broker and another that speaks AMQP 1.0.
type Bridge struct {
	Name          string        `key:"name,required" doc:"The bridge's name: letters, digits, dots, dashes and underscores."`
	Direction     string        `key:"direction,required" enum:"push pull" doc:"push sends from this broker to the far one; pull fetches from the far one."`
	URLs          []string      `key:"urls,required" doc:"The far broker, as amqp://HOST:PORT or amqps://HOST:PORT. Further ones are tried in turn when a connection fails."`
	From          string        `key:"from,required" doc:"The source: a queue, or /topic/NAME, which is read through a durable subscription."`
	To            string        `key:"to" doc:"The target. The default is the same address as from."`
	Selector      string        `key:"selector" doc:"A JMS selector; only matching messages cross."`
	User          string        `key:"user" doc:"The login at the far broker."`
	Password      Secret        `key:"password" doc:"Its password."`
	SASL          string        `key:"sasl" default:"auto" enum:"auto plain external anonymous none" doc:"How to log in. auto is plain with a user, external with a client certificate, and otherwise anonymous."`
	TLS           *BridgeTLS    `key:"tls" doc:"Settings for amqps URLs."`
	Window        int           `key:"window" default:"256" min:"1" max:"10000" doc:"How many messages may be unconfirmed at once."`
	DuplicateIDs  bool          `key:"duplicate_ids" default:"true" doc:"Give each message an id by which the target recognises a resend."`
	WhenFull      string        `key:"when_full" default:"dead-letter" enum:"dead-letter wait" doc:"What a push bridge does with a message that the far broker rejects for lack of room. A pull bridge always waits."`
	RetryDelay    time.Duration `key:"retry_delay" default:"200ms" min:"1ms" doc:"The wait after the first failure. It doubles with each further one."`
	MaxRetryDelay time.Duration `key:"max_retry_delay" default:"15s" min:"1ms" doc:"The longest wait between attempts."`
	Paused        bool          `key:"paused" doc:"Move nothing until resumed."`
}

// BridgeTLS is the client's side of TLS. The files are read at each connection.
type BridgeTLS struct {
	CA         Path   `key:"ca" doc:"PEM file with the authorities to trust. The default is the system's."`
	Cert       Path   `key:"cert" doc:"PEM file with a client certificate."`
	Key        Path   `key:"key" doc:"PEM file with its private key."`
	ServerName string `key:"server_name" doc:"The name that the far certificate must have. The default is the URL's host."`
}

// Target returns the address that the bridge sends to.
func (b *Bridge) Target() string { return cmp.Or(b.To, b.From) }

// Local returns the address on this broker. A bare name is a queue.
func (b *Bridge) Local() (engine.Address, error) {
	if b.Direction == Push {
		return engine.ParseAddress(b.From, engine.Queue)
	}
	return engine.ParseAddress(b.Target(), engine.Queue)
}

// bridgeName is compiled at its first use, like [durationPart].
// A name's length is checked separately, because a repeat count makes the compiled expression take 7 MiB.
var bridgeName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[\pL\pN][\pL\pN._-]*$`)
})

func (b *Bridge) check(at *place) {
	if b.Name != "" && (!bridgeName().MatchString(b.Name) || utf8.RuneCountInString(b.Name) > 200) {
		at.key("name").errorf("%q cannot name a bridge: use up to 200 letters, digits, dots, dashes and underscores", b.Name)
	}
	if b.From != "" {
		b.checkAddresses(at)
	}
	if _, err := selector.Compile(b.Selector, false); err != nil {
		at.key("selector").errorf("%v", err)
	}
	if b.Direction == Pull && at.key("when_full").isSet() && b.WhenFull != "wait" {
		at.key("when_full").errorf("has no effect on a pull bridge, which always waits: remove it")
	}
	if b.RetryDelay > b.MaxRetryDelay {
		at.key("retry_delay").errorf("is longer than max_retry_delay, %s: raise that too", b.MaxRetryDelay)
	}
	b.checkConnection(at)
}

func (b *Bridge) checkAddresses(at *place) {
	localKey := "from"
	if b.Direction == Pull && b.To != "" {
		localKey = "to"
	}
	local, err := b.Local()
	switch {
	case err != nil:
		at.key(localKey).errorf("%v", err)
	case local.Temporary():
		at.key(localKey).errorf("%q is temporary and would not outlive its owner: name a lasting queue or topic", local.Name)
	case local.Kind == engine.Queue && pattern.Wild(local.Name):
		at.key(localKey).errorf("a bridge serves one queue, not the pattern %q: declare a bridge for each", local.Name)
	case b.To == "" && pattern.Wild(strings.TrimPrefix(b.From, "/topic/")):
		at.key("from").errorf("is a pattern, so the bridge needs a target: set to")
	case pattern.Wild(strings.TrimPrefix(b.To, "/topic/")):
		at.key("to").errorf("is a pattern: name one queue or topic")
	}
}

func (b *Bridge) checkConnection(at *place) {
	secure := false
	for _, text := range b.URLs {
		address, err := ParseBrokerURL(text)
		switch {
		case err != nil:
			at.key("urls").errorf("%v", err)
			return
		case address.User != nil:
			at.key("urls").errorf("holds a login, which would be shown with the bridge's state: use user and password")
		}
		secure = secure || address.Scheme == "amqps"
	}
	certificate := b.TLS != nil && b.TLS.Cert != ""
	switch {
	case len(b.URLs) == 0 && at.key("urls").isSet():
		at.key("urls").errorf("is empty: list at least one, like amqp://HOST:5672")
	case b.TLS != nil && !secure:
		at.key("tls").errorf("has no effect without an amqps:// URL")
	case b.TLS != nil && certificate != (b.TLS.Key != ""):
		at.key("tls").errorf("needs both cert and key, or neither")
	case b.User == "" && at.key("password").isSet():
		at.key("password").errorf("has no effect without user")
	case b.SASL == "plain" && b.User == "":
		at.key("sasl").errorf("plain needs user and password")
	case b.SASL == "external" && !certificate:
		at.key("sasl").errorf("external needs tls.cert and tls.key")
	case b.User != "" && b.SASL != "auto" && b.SASL != "plain":
		at.key("user").errorf("has no effect with sasl: %s", b.SASL)
	}
}

// ParseBrokerURL reads an amqp or amqps URL and fills in the default port.
// Its errors never repeat the text, which may hold a password.
func ParseBrokerURL(text string) (*url.URL, error) {
	address, err := url.Parse(text)
	if err != nil || address.Hostname() == "" || (address.Scheme != "amqp" && address.Scheme != "amqps") {
		return nil, errors.New("a broker's URL is amqp://HOST:PORT or amqps://HOST:PORT")
	}
	if address.Port() == "" {
		port := map[string]string{"amqp": "5672", "amqps": "5671"}[address.Scheme]
		address.Host = net.JoinHostPort(address.Hostname(), port)
	}
	if address.RawQuery != "" || address.Fragment != "" {
		return nil, errors.New("a broker's URL takes no options after ? or #")
	}
	return address, nil
}
