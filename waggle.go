// Package waggle embeds a message broker for AMQP 1.0, JMS, STOMP and WebSocket
// clients. It is the module's only supported Go API.
//
// Three lines give a test its own broker:
//
//	broker, err := waggle.Start(waggle.Options{InMemory: true})
//	if err != nil { t.Fatal(err) }
//	defer broker.Close()
//
// [Broker.Dial] then returns a connection for any AMQP or STOMP client. Brokers
// share nothing, so a process may hold many.
package waggle

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wagglemq/waggle/bridge"
	"github.com/wagglemq/waggle/cluster"
	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/internal/auth"
	"github.com/wagglemq/waggle/internal/config"
	"github.com/wagglemq/waggle/internal/telemetry"
	"github.com/wagglemq/waggle/protocol"
	"github.com/wagglemq/waggle/store/pebbledb"
)

// Options say what to start. The zero value keeps messages in ./waggle-data and listens nowhere.
type Options struct {
	// ConfigFile names a configuration file, and Config holds the YAML itself. Give one at most.
	ConfigFile string
	Config     string
	// Flags are those of `waggle serve`, such as "--listen=127.0.0.1:0" or
	// "--data=/var/lib/app". They win over the configuration.
	Flags []string
	// InMemory is short for the flag --storage=memory.
	InMemory bool
	// Standalone gives the broker the process, as in `waggle serve`: it opens
	// the standard ports by default, reads the WAGGLE_ variables, and tunes
	// Go's scheduler, and its garbage collector to the memory limit.
	Standalone bool

	// Log receives the broker's log. If it is nil, the log goes to standard error.
	Log *slog.Logger
	// Interceptors run in order.
	Interceptors []Interceptor
	// Authenticator, if set, judges the logins that name no configured user.
	Authenticator Authenticator
}

// Broker is a running broker. Its methods are safe for concurrent use.
type Broker struct {
	options   Options
	config    *config.Live
	log       *slog.Logger
	node      string
	auth      *auth.Service
	telemetry *telemetry.Telemetry
	db        *pebbledb.DB
	// engine returns the engine that serves now. Call it for each connection or request.
	engine     func() (*engine.Engine, error)
	cluster    *cluster.Node // nil on a single node
	usersKnown atomic.Bool
	advertised atomic.Pointer[[]string]
	server     *protocol.Server
	inProcess  *protocol.Acceptor
	listeners  []Listener
	bridges    *bridge.Manager

	stopTelemetry func() error
	closers       []func() error
	close         func() error
	stopped       context.Context
	stop          context.CancelCauseFunc
}

// Start recovers the broker's data and opens its listeners.
func Start(o Options) (*Broker, error) {
	b := &Broker{options: o}
	b.stopped, b.stop = context.WithCancelCause(context.Background())
	b.close = sync.OnceValue(b.shutDown)
	// Each step registers its own undoing, which Close runs in reverse.
	for _, step := range []func() error{
		b.loadConfig,
		b.startLog,
		b.startAuth,
		b.startTelemetry,
		b.startEngine,
		b.startBridges,
		b.observe,
		b.startAcceptors,
		b.startHTTP,
		b.advertise,
	} {
		if err := step(); err != nil {
			_ = b.Close()
			return nil, err
		}
	}
	b.onClose(func() error { b.auth.Interrupt(); return nil })
	for _, note := range b.config.Current().Overridden() {
		b.log.Warn("a setting is overridden", "detail", note)
	}
	if o.Standalone {
		for variable, meant := range config.MisspeltVariables(os.Environ()) {
			b.log.Warn("an environment variable sets nothing", "variable", variable, "did_you_mean", meant)
		}
	}
	return b, nil
}

func (b *Broker) loadConfig() (err error) {
	o := b.options
	if o.ConfigFile != "" && o.Config != "" {
		return errors.New("waggle: Options has both ConfigFile and Config: give one")
	}
	source := config.Source{File: o.ConfigFile, Text: []byte(o.Config), Flags: slices.Clone(o.Flags), DefaultPorts: o.Standalone}
	if o.InMemory {
		source.Flags = append(source.Flags, "--storage=memory")
	}
	if o.Standalone {
		source.Getenv = os.Getenv
	}
	if b.config, err = config.NewLive(source); err != nil {
		return err
	}
	if o.Standalone {
		b.tuneRuntime()
	}
	host, _ := os.Hostname()
	b.node = cmp.Or(b.config.Current().Node, host, "waggle")
	return nil
}

func (b *Broker) startAuth() (err error) {
	b.auth, err = auth.New(auth.Options{
		Config: b.config, Log: b.log, Custom: b.options.Authenticator.adapt(),
		AwaitUsers: func() error { _, err := b.clientEngine(); return err },
	})
	if err == nil {
		b.onClose(b.auth.Close)
	}
	return err
}

// Dial returns an in-process connection that speaks AMQP 1.0 or STOMP, whichever
// the client does. Logins and rights apply as on a socket. After Close it returns [net.ErrClosed].
func (b *Broker) Dial() (net.Conn, error) { return b.inProcess.Dial() }

// Listener is an open socket.
type Listener struct {
	// Address is HOST:PORT, with the real port where 0 was asked for.
	Address string
	// Protocols holds "amqp", "stomp" and "websocket" as configured at start, or just "http".
	Protocols []string
	TLS       bool
}

// Listeners returns the acceptors in the configuration's order, then the HTTP listener if there is one.
func (b *Broker) Listeners() []Listener { return slices.Clone(b.listeners) }

// Ready returns nil if the broker can take durable sends, and otherwise why not,
// as /readyz does. A cluster's node is not ready until it has found the others.
func (b *Broker) Ready() error {
	e, err := b.engine()
	if err != nil {
		return err
	}
	return e.Ready()
}

// Reload reads the configuration again and applies it whole or not at all,
// without dropping connections. It returns the changed keys that wait for a restart.
func (b *Broker) Reload() (needsRestart []string, err error) {
	if b.stopped.Err() != nil {
		return nil, net.ErrClosed
	}
	result, err := b.config.Reload(b.stopped)
	b.auth.Audit("config.reload", err)
	return result.NeedsRestart, err
}

// Done is closed when the broker stops serving: on Close, or because its disk
// has failed. Close then still releases it, and returns the cause.
func (b *Broker) Done() <-chan struct{} { return b.stopped.Done() }

// Close says goodbye to clients, commits what is pending, and returns when every
// goroutine has ended and the data directory is free. It may be called again,
// but not from an interceptor.
func (b *Broker) Close() error { return b.close() }

func (b *Broker) onClose(undo func() error) { b.closers = append(b.closers, undo) }

func (b *Broker) shutDown() error {
	b.stop(nil)
	var failures []error
	for _, undo := range slices.Backward(b.closers) {
		failures = append(failures, undo())
	}
	if cause := context.Cause(b.stopped); !errors.Is(cause, context.Canceled) {
		return cause // the rest follow from it
	}
	return errors.Join(failures...)
}
