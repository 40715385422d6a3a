package config

// This file declares the package's calls ahead of their implementation.

import (
	"context"
	"time"

	"github.com/wagglemq/waggle/engine"
)

// Size is a number of bytes, written with a unit.
type Size int64

// Path names a file; a relative one starts at the configuration file's directory.
type Path string

// Secret is text that is never printed. It is written as the text, {env: NAME} or {file: PATH}.
type Secret struct{ value, env, file string }

func NewSecret(text string) Secret     { return Secret{value: text} }
func SecretFromEnv(name string) Secret { return Secret{env: name} }
func (s Secret) Reveal() string        { return s.value + s.file }

type origins struct{}

// place is where a value stands, for check methods.
type place struct{ config *Config }

func (p *place) key(name string) *place            { return p }
func (p *place) isSet() bool                       { return true }
func (p *place) errorf(format string, args ...any) {}

// PolicyValues are the settings of a policy; nil leaves a value as it is.
type PolicyValues struct {
	MaxDeliveries        *int
	RedeliveryDelay      *time.Duration
	RedeliveryMultiplier *float64
	MaxRedeliveryDelay   *time.Duration
	RedeliveryJitter     *float64
	DeadLetterQueue      *string // "none" drops
	ExpiryQueue          *string // "none" drops
	DefaultTTL           *time.Duration
	MaxDepth             *int64
	MaxBytes             *Size
	Overflow             *string // refuse, drop-oldest, dead-letter-oldest, wait
	OverflowWait         *time.Duration
	SubscriberBacklog    *Size
	AckTimeout           *time.Duration
	AutoCreate           *bool
	AutoDeleteAfter      *time.Duration
	StartPaused          *bool
	Ordered              *bool
	Exclusive            *bool
	LastValueKey         *string
	DuplicateWindow      *int
}

// Policy applies values to the destinations that match a pattern.
type Policy struct {
	Match string
	PolicyValues
}

// Source says where a configuration comes from.
type Source struct {
	File         string
	Text         []byte
	Flags        []string
	Getenv       func(string) string
	DefaultPorts bool
}

// Load reads and checks a configuration. Its error lists every problem.
func Load(Source) (*Config, error) { panic("pending") }

// Default returns the configuration of a broker with no file.
func Default() *Config { panic("pending") }

// New returns a section with its defaults, such as New[Acceptor]().
func New[T any]() T { panic("pending") }

// Marshal prints a configuration as YAML, leaving out defaults.
func Marshal(*Config) ([]byte, error) { panic("pending") }

// Decode reads and checks one section from JSON or YAML that came through the API.
// Secrets may not name files or the environment there.
func Decode[T any](document []byte) (T, error) { panic("pending") }

// Document returns a section as maps and lists for encoding/json, in the file's
// spelling, without defaults and with secrets hidden.
func Document(section any) map[string]any { panic("pending") }

// Live is a running broker's configuration: the file, and what was made through the API.
type Live struct{}

// NewLive loads the source.
func NewLive(Source) (*Live, error) { panic("pending") }

// Attach loads what the engine's records hold and follows them. Call it for each new engine.
func (l *Live) Attach(e *engine.Engine) error { panic("pending") }

// Settings returns what the engine needs.
func (l *Live) Settings() engine.Settings { panic("pending") }

// Current returns the configuration in force.
func (l *Live) Current() *Config { panic("pending") }

// OnReload adds a step to every reload. prepare may refuse the new configuration and
// must change nothing; commit, which may be nil, runs once every step has agreed.
func (l *Live) OnReload(prepare func(next *Config) (commit func(), err error)) { panic("pending") }

// Reloaded says what a reload did, by key.
type Reloaded struct {
	Changed      []string `json:"changed"`
	NeedsRestart []string `json:"needs_restart"`
}

// Reload applies the file whole or not at all. Its errors have the code engine.Invalid.
func (l *Live) Reload(ctx context.Context) (Reloaded, error) { panic("pending") }

// Setting is one effective value.
type Setting struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Source string `json:"source"`
	Live   bool   `json:"live"`
	// Overrides lists the values that lost, with their sources.
	Overrides []string `json:"overrides,omitempty"`
}

// Explain lists every setting, or, given a name or address, that destination's policy.
func (l *Live) Explain(destination string) ([]Setting, error) { panic("pending") }

// PolicyInfo describes a policy for the API.
type PolicyInfo struct {
	Match  string         `json:"match"`
	Source string         `json:"source"` // "file" or "api"
	Values map[string]any `json:"values"`
}

// Policies lists the policies, the weakest first. A policy is known by its pattern.
func (l *Live) Policies() []PolicyInfo { panic("pending") }

// PutPolicy stores a policy; values is a JSON object with the keys of defaults.
func (l *Live) PutPolicy(ctx context.Context, match string, values []byte) (created bool, err error) {
	panic("pending")
}

// DeletePolicy removes a policy that was made through the API.
func (l *Live) DeletePolicy(ctx context.Context, match string) error { panic("pending") }
