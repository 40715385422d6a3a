package config

import (
	"strings"
	"testing"
)

func TestBridgesDivertsAndJNDIAreChecked(t *testing.T) {
	const push = "bridges: [{name: b, direction: push, urls: ['amqp://far'], "
	for text, want := range map[string]string{
		push + "from: q}]":                                                                             "",
		push + "from: '/topic/a.#', to: all}]":                                                         "",
		push + "from: '/topic/a.#'}]":                                                                  "set to",
		push + "from: 'a.#', to: all}]":                                                                "one queue",
		push + "from: q, selector: 'a ='}]":                                                            "selector",
		push + "from: q, tls: {ca: a.pem}}]":                                                           "no effect without an amqps",
		push + "from: q, password: hush}]":                                                             "no effect without user",
		push + "from: q, sasl: external}]":                                                             "needs tls.cert",
		push + "from: q, retry_delay: 1h}]":                                                            "longer than max_retry_delay",
		"bridges: [{name: a b, direction: push, urls: ['amqp://far'], from: q}]":                       "cannot name a bridge",
		"bridges: [{name: b, direction: push, urls: ['tcp://far:1'], from: q}]":                        "amqp://HOST:PORT",
		"bridges: [{name: b, direction: push, urls: ['amqp://u:hush@far'], from: q}]":                  "use user and password",
		"bridges: [{name: b, direction: push, urls: [], from: q}]":                                     "urls",
		"bridges: [{name: b, direction: pull, urls: ['amqp://far'], from: q, when_full: dead-letter}]": "always waits",

		"diverts: [{name: a, from: x, to: [y, z]}, {name: b, from: y, to: [z]}]":                                  "",
		"diverts: [{name: a, from: /queue/x, to: [/topic/x]}]":                                                    "",
		"diverts: [{name: a, from: x, to: [x]}]":                                                                  "cycle, a -> a",
		"diverts: [{name: a, from: 'x.#', to: [x.audit]}]":                                                        "cycle, a -> a",
		"diverts: [{name: s, from: w, to: [x]}, {name: a, from: x, to: [y]}, {name: b, from: y, to: [/queue/x]}]": "cycle, a -> b -> a",
		"diverts: [{name: a, from: 'x*', to: [y]}]":                                                               "taken as plain text",
		"diverts: [{name: a, from: 'x::s', to: [y]}]":                                                             "names a subscription",
		"diverts: [{name: a, from: x, to: ['y.*']}]":                                                              "pattern",
		"diverts: [{name: a, from: x, to: [y], selector: 'a ='}]":                                                 "selector",

		"jndi: {connection_factories: [{name: f, options: {jms.password: '${P}'}}]}": "",
		"jndi: {connection_factories: [{name: f, options: {jms.password: hush}}]}":   "every client",
		"jndi: {connection_factories: [{name: f, options: {prefetch: '1'}}]}":        "not a Qpid JMS option",
		"jndi: {connection_factories: [{name: f}], names: {f: q}}":                   "rename one",
	} {
		_, err := Load(Source{Text: []byte(text)})
		if (err == nil) != (want == "") || (err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush"))) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
