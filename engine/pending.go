package engine

// This file declares the engine's calls ahead of their implementation.

import (
	"context"
	"log/slog"
	"time"

	"github.com/wagglemq/waggle/protocol/message"
	"github.com/wagglemq/waggle/store"
)

// Options configure an engine.
type Options struct {
	Shard       store.Shard // store.Open(...).Shard(), closed by the caller after the engine
	Node        string
	MemoryBytes int64 // for messages held in memory; store.Budget says how much
	Settings    Settings
	Hooks       Hooks
	Log         *slog.Logger
	Now         func() time.Time // nil means time.Now
}

// Engine is one node's broker. Its methods are safe for concurrent use.
type Engine struct{}

// Open recovers the shard and starts the engine.
func Open(Options) (*Engine, error) { panic("pending") }

// Close ends every connection with Unavailable, commits what is pending and stops.
func (e *Engine) Close() error { panic("pending") }

// Reconfigure applies settings to all destinations and open connections.
func (e *Engine) Reconfigure(Settings) { panic("pending") }

// Reauthorize checks open connections and consumers against their identities again.
func (e *Engine) Reauthorize() { panic("pending") }

// Limits returns the limits in force.
func (e *Engine) Limits() Limits { panic("pending") }

// Ready returns why the node cannot take durable sends now, or nil.
func (e *Engine) Ready() error { panic("pending") }

// Management calls. They check no rights, and return once the change is durable.

func (e *Engine) Declare(ctx context.Context, a Address, paused bool) (created bool, err error) {
	panic("pending")
} // never auto-deleted; paused applies to a new queue
func (e *Engine) DeclareSubscription(ctx context.Context, topic string, s Subscription, selectorText string) (queue string, err error) {
	panic("pending")
}
func (e *Engine) Delete(ctx context.Context, a Address) error                { panic("pending") } // a topic takes its non-wildcard subscriptions along
func (e *Engine) Pause(ctx context.Context, queue string, paused bool) error { panic("pending") }
func (e *Engine) Purge(ctx context.Context, queue string) (int64, error)     { panic("pending") } // all but those in flight
func (e *Engine) Queues() []QueueInfo                                        { panic("pending") } // sorted by name
func (e *Engine) Queue(name string) (QueueDetail, error)                     { panic("pending") }
func (e *Engine) Topics() []TopicInfo                                        { panic("pending") }
func (e *Engine) Connections() []ConnInfo                                    { panic("pending") }
func (e *Engine) Transactions() []TransactionInfo                            { panic("pending") }
func (e *Engine) CloseConnection(id, reason string) error                    { panic("pending") }
func (e *Engine) MemoryInUse() int64                                         { panic("pending") }

// Records are small durable values that hold for the whole broker, such as
// policies, users and bridges made through the API. A nil value deletes.
func (e *Engine) PutRecord(ctx context.Context, section, name string, value []byte) error {
	panic("pending")
}
func (e *Engine) Records(section string) map[string][]byte { panic("pending") }

// WatchRecords calls changed after every change, before PutRecord returns, with no lock held.
func (e *Engine) WatchRecords(changed func(section string)) { panic("pending") }

// ConnOptions describe a client.
type ConnOptions struct {
	Protocol, Remote string
	Identity         Identity // nil may do everything
	ClientID         string
	UniqueClientID   bool // refuse, with ClientIDInUse, a second connection of that id
	// StringHeaders marks a protocol whose properties are all strings, so
	// that selectors convert them.
	StringHeaders bool
	// Wake says that Progress, Pending or Err has news. It may be called from
	// any goroutine, with locks held, also from inside a call on this Conn:
	// it must not block or call the engine.
	Wake func()
}

// Connect admits a client.
func (e *Engine) Connect(ConnOptions) (*Conn, error) { panic("pending") }

// Conn is one client's use of the engine. Calls on it and on its consumers
// and transactions must not overlap; the adapter's connection lock sees to that.
type Conn struct{}

// Op numbers a connection's sends, commits and barriers from 1, without gaps.
type Op uint64

// Failure is an operation that was refused.
type Failure struct {
	Op  Op
	Err error
}

func (c *Conn) Info() *ConnInfo { panic("pending") }

// Target resolves an address for sending, checks the right and creates the
// destination if need be. It is a map lookup when the connection has used
// the address before, so a relay may call it for each message. Nothing needs closing.
func (c *Conn) Target(Address) (*Target, error) { panic("pending") }

// Target is a destination that a connection sends to.
type Target struct{}

// Address returns the destination with its kind resolved.
func (t *Target) Address() Address { panic("pending") }

// Send takes a parsed message, in tx if that is not nil. The caller may reuse
// *m at once, but m.Data must stay unchanged until Flush. The result comes
// through Progress: in a transaction once staged, else once durable. A
// refused send dooms its transaction. Every other call that depends on order flushes first.
func (c *Conn) Send(to *Target, m *message.Message, tx *Tx) Op { panic("pending") }

// SpoolThreshold is the size from which an adapter streams a message into a Spool.
const SpoolThreshold = 512 << 10

// Spool starts storing a large message's tail. Set the spool as m.Tail and
// Send it, which takes it over, or else Discard it. durable is the message's header flag.
func (c *Conn) Spool(durable bool) *Spool { panic("pending") }

// Spool is a message.Tail under construction. ReadAt may wait for the disk.
type Spool struct{}

func (s *Spool) Write(p []byte) (int, error)             { panic("pending") } // TooLarge or LimitExceeded
func (s *Spool) ReadAt(p []byte, off int64) (int, error) { panic("pending") }
func (s *Spool) Size() int64                             { panic("pending") }
func (s *Spool) Discard()                                { panic("pending") }

// Outcome ends a delivery.
type Outcome uint8

// The outcomes.
const (
	Accept   Outcome = iota // done: remove it
	Release                 // back to its place, not counted as a try
	Fail                    // back to its place and counted; dead-lettered at the limit
	FailHere                // like Fail, and never to this consumer again
	Reject                  // dead-letter now
	Keep                    // only on rollback: the consumer still holds it
)

// Ref is a held message. Settle it at most once. After its consumer has
// closed, and for a browser, settling does nothing.
type Ref struct{ _ *Conn }

// Settle records an outcome; Flush applies it.
func (c *Conn) Settle(Ref, Outcome) { panic("pending") }

// Annotate merges an encoded AMQP map into a held message's annotations, for later deliveries.
func (c *Conn) Annotate(ref Ref, annotations []byte) error { panic("pending") }

// Flush applies the sends and settlements so far. Call it after each read, and
// after settling on the write side. It is cheap when there is nothing to do, and
// blocks only while the disk is behind.
func (c *Conn) Flush() { panic("pending") }

// Barrier returns an operation that finishes once everything before it,
// settlements, new subscriptions and Unsubscribe included, is durable. It
// takes effect at the next Flush, so one for each frame is cheap.
func (c *Conn) Barrier() Op { panic("pending") }

// Progress returns the operation up to which all have finished, and appends
// the refused ones among them, in order and once each.
func (c *Conn) Progress(failures []Failure) (Op, []Failure) { panic("pending") }

// Pending appends the consumers for which Take has news, once for each piece
// of news. An adapter that cannot take now must remember the consumer.
func (c *Conn) Pending(consumers []*Consumer) []*Consumer { panic("pending") }

// Err returns why the engine ended the connection. The adapter tells the client and calls Close.
func (c *Conn) Err() error { panic("pending") }

// Close flushes, rolls back transactions, closes consumers with Fail, deletes
// temporary destinations and frees the client id.
func (c *Conn) Close() { panic("pending") }

// CreateTemporary makes a queue or topic that lives until DeleteTemporary or Close.
func (c *Conn) CreateTemporary(Kind) (Address, error) { panic("pending") }
func (c *Conn) DeleteTemporary(Address) error         { panic("pending") }

// Subscription names a durable or shared subscription to a topic.
type Subscription struct {
	Name    string
	Durable bool
	Shared  bool
	Global  bool // not scoped by the client id
}

// ConsumerOptions describe a consumer.
type ConsumerOptions struct {
	Address      Address
	Selector     string       // refused as Invalid, with the position
	Subscription Subscription // zero: a private subscription, if Address is a topic
	NoLocal      bool
	Browse       bool
	Exclusive    bool // while it is attached, one consumer gets everything
	Priority     int
	// WindowBytes, if positive, stops deliveries while this much is held.
	WindowBytes int64
	// Operator marks a management job: it needs MayBrowse or MayManage, creates
	// nothing, may name a subscription's queue, ignores pause, exclusivity and
	// groups, and is not counted. As a browser it also sees messages in flight.
	// What it accepts counts as Dropped.
	Operator bool
	// IDs, if set, limits the consumer to these messages.
	IDs []MessageID
	// Owner is for the adapter: Consumer.Owner returns it.
	Owner any
}

// Consume attaches a consumer with no credit.
func (c *Conn) Consume(ConsumerOptions) (*Consumer, error) { panic("pending") }

// SubscriptionInfo is how a durable subscription was made.
type SubscriptionInfo struct {
	Topic, Selector string
	NoLocal, Shared bool
}

// FindSubscription looks a durable subscription up by Name and Global: NotFound if there is none.
func (c *Conn) FindSubscription(Subscription) (SubscriptionInfo, error) { panic("pending") }

// Unsubscribe deletes a durable subscription: InUse while it has a consumer.
func (c *Conn) Unsubscribe(Subscription) error { panic("pending") }

// Consumer receives from one queue.
type Consumer struct{}

func (c *Consumer) Owner() any       { panic("pending") }
func (c *Consumer) Address() Address { panic("pending") } // with its kind resolved

// Allow sets how many more deliveries Take may return from now on, replacing
// the earlier credit and cancelling a drain. With drain, the credit lapses as
// soon as nothing more is available, and Take says so.
func (c *Consumer) Allow(credit int64, drain bool) { panic("pending") }

// Take appends the deliveries that are ready, about 256 KiB at most. If more
// follow, the consumer turns up in Pending again. drained means that these end
// a drain: the credit is now zero. An error means that the engine has closed
// the consumer and taken back all that it held.
func (c *Consumer) Take(deliveries []Delivery) (_ []Delivery, drained bool, err error) {
	panic("pending")
}

// Close detaches the consumer. What it took and has not settled, outside a
// transaction, gets the outcome, which is Release or Fail.
func (c *Consumer) Close(Outcome) { panic("pending") }

// MessageID is the broker's id of a message. It survives moves.
type MessageID [16]byte

func (id MessageID) String() string            { panic("pending") } // 32 hex digits
func ParseMessageID(string) (MessageID, error) { panic("pending") }

// Delivery is a message on its way to a consumer.
type Delivery struct {
	Ref Ref
	// Data and Tail are the encoded message. Data is shared and never changes.
	// Tail is nil but for large messages, and readable until Ref is settled.
	Data []byte
	Tail message.Tail
	ID   MessageID
	// Address is where it was sent: the real topic, under a wildcard.
	Address Address
	Node    string
	// Count is the number of earlier deliveries that failed or may have happened.
	Count         uint32
	ArrivedMillis int64
	ExpiresMillis int64 // 0 for never
	InFlight      bool  // for an operator's browser: a consumer holds it
	StringHeaders bool  // it came from a protocol whose properties are strings
}

// Begin opens a transaction.
func (c *Conn) Begin() (*Tx, error) { panic("pending") }

// Tx is a set of sends and settlements that happen together or not at all.
type Tx struct{}

// Settle applies outcome at commit, and onRollback (Fail or Keep) otherwise.
// Until then the message stays held, even if its consumer closes.
func (t *Tx) Settle(ref Ref, outcome, onRollback Outcome) { panic("pending") }

// Move sends a held message on under the same id, with m (d's message, edited
// or not, Tail included) as its content. With keep it is a copy and the caller
// settles d; otherwise d is accepted at commit and released on rollback.
func (t *Tx) Move(d *Delivery, to *Target, m *message.Message, keep bool) { panic("pending") }

// Commit ends the transaction. If the operation fails, it was rolled back.
func (t *Tx) Commit() Op { panic("pending") }

// Rollback ends the transaction; its messages are back in place on return.
func (t *Tx) Rollback() { panic("pending") }

// Annotations that the engine puts on dead and expired letters, as strings.
const (
	AnnotationReason        = "x-opt-dead-letter-reason" // delivery-limit, rejected, expired, overflow
	AnnotationOriginAddress = "x-opt-ORIG-ADDRESS"
	AnnotationOriginQueue   = "x-opt-ORIG-QUEUE" // a queue name; Target takes a subscription's with MayManage
)
