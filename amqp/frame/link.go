package frame

import (
	"fmt"

	"github.com/wagglemq/waggle/protocol/codec"
)

// Role is an end of a link.
type Role bool

// The roles.
const (
	Sender   Role = false
	Receiver Role = true
)

// SenderMode says whether a sender settles deliveries as it sends them.
type SenderMode uint8

// The sender settle modes.
const (
	SendUnsettled SenderMode = iota
	SendSettled
	SendMixed
)

// ReceiverMode says which end settles first.
type ReceiverMode uint8

// The receiver settle modes.
const (
	SettleFirst ReceiverMode = iota
	SettleSecond
)

// Attach starts a link. The state for resuming deliveries is left out.
type Attach struct {
	Name                 string
	Handle               uint32
	Role                 Role
	SenderMode           SenderMode
	ReceiverMode         ReceiverMode
	Source, Target       *Terminus
	InitialDeliveryCount Optional // a sender must set it
	MaxMessageSize       uint64   // 0 for no limit
	Offered, Desired     []codec.Symbol
	Properties           codec.Value
}

// Append appends the frame.
func (a *Attach) Append(dst []byte, channel uint16) []byte {
	l := beginFrame(dst, TypeAMQP, channel, CodeAttach)
	l.buf = codec.AppendString(l.next(), a.Name)
	l.uint(a.Handle)
	l.buf = codec.AppendBool(l.next(), bool(a.Role))
	l.buf = codec.AppendUbyte(l.next(), uint8(a.SenderMode))
	l.buf = codec.AppendUbyte(l.next(), uint8(a.ReceiverMode))
	if l.present(a.Source != nil) {
		l.buf = a.Source.append(l.buf, CodeSource)
	}
	if l.present(a.Target != nil) {
		l.buf = a.Target.append(l.buf, CodeTarget)
	}
	l.null() // unsettled
	l.null() // incomplete-unsettled
	l.optional(a.InitialDeliveryCount)
	if l.present(a.MaxMessageSize != 0) {
		l.buf = codec.AppendUlong(l.buf, a.MaxMessageSize)
	}
	l.symbols(a.Offered)
	l.symbols(a.Desired)
	l.value(a.Properties)
	return Finish(l.end(), len(dst))
}

// Decode reads what [Performative] returned.
func (a *Attach) Decode(fields []byte) error {
	r := codec.NewReader(fields)
	outer := r.EnterList()
	require(&r, "name")
	a.Name = string(r.Str())
	a.Handle = readUint(&r, "handle")
	require(&r, "role")
	a.Role = Role(r.Bool())
	a.SenderMode = SenderMode(readChoice(&r, "snd-settle-mode", uint8(SendMixed), uint8(SendMixed)))
	a.ReceiverMode = ReceiverMode(readChoice(&r, "rcv-settle-mode", uint8(SettleSecond), uint8(SettleFirst)))
	a.Source, a.Target = readTerminus(&r, CodeSource), readTerminus(&r, CodeTarget)
	readMap(&r, "unsettled")
	r.Bool() // incomplete-unsettled
	a.InitialDeliveryCount = readOptional(&r)
	a.MaxMessageSize = r.Ulong()
	a.Offered, a.Desired = r.Symbols(), r.Symbols()
	a.Properties = readMap(&r, "properties")
	return finish(&r, outer)
}

// Terminus is a source, a target or a transaction coordinator.
type Terminus struct {
	Coordinator    bool // a target that has only Capabilities
	Address        string
	Durable        uint32 // 0 none, 1 configuration, 2 unsettled-state
	ExpiryPolicy   codec.Symbol
	TimeoutSeconds uint32
	Dynamic        bool
	NodeProperties codec.Value
	Capabilities   []codec.Symbol

	// Only a source has these.
	DistributionMode codec.Symbol
	Filter           codec.Value
	DefaultOutcome   State
	Outcomes         []codec.Symbol
}

func (t *Terminus) append(dst []byte, code Code) []byte {
	if t.Coordinator {
		l := beginList(dst, CodeCoordinator)
		l.symbols(t.Capabilities)
		return l.end()
	}
	l := beginList(dst, code)
	l.string(t.Address)
	l.nonZero(t.Durable)
	l.symbol(t.ExpiryPolicy)
	l.nonZero(t.TimeoutSeconds)
	l.flag(t.Dynamic)
	l.value(t.NodeProperties)
	if code == CodeSource {
		l.symbol(t.DistributionMode)
		l.value(t.Filter)
		l.state(&t.DefaultOutcome)
		l.symbols(t.Outcomes)
	}
	l.symbols(t.Capabilities)
	return l.end()
}

func readTerminus(r *codec.Reader, want Code) *Terminus {
	if r.Null() {
		return nil
	}
	code := readCode(r)
	t := &Terminus{Coordinator: code == CodeCoordinator && want == CodeTarget}
	if code != want && !t.Coordinator {
		r.Fail(fmt.Errorf("%w: expected a %s, found %s", codec.ErrType, want, code))
		return nil
	}
	outer := r.EnterList()
	if !t.Coordinator {
		t.Address, t.Durable = string(r.Text()), r.Uint()
		t.ExpiryPolicy, t.TimeoutSeconds = codec.Symbol(r.Symbol()), r.Uint()
		t.Dynamic, t.NodeProperties = r.Bool(), readMap(r, "dynamic-node-properties")
	}
	if code == CodeSource {
		t.DistributionMode, t.Filter = codec.Symbol(r.Symbol()), readMap(r, "filter")
		t.DefaultOutcome.read(r)
		t.Outcomes = r.Symbols()
	}
	t.Capabilities = r.Symbols()
	r.Leave(outer)
	return t
}

// Flow updates a session's windows and, with a Handle, a link's credit.
type Flow struct {
	NextIncomingID                 Optional
	IncomingWindow                 uint32
	NextOutgoingID, OutgoingWindow uint32

	Handle, DeliveryCount, LinkCredit, Available Optional
	Drain, Echo                                  bool
	Properties                                   codec.Value
}

// Append appends the frame.
func (f *Flow) Append(dst []byte, channel uint16) []byte {
	l := beginFrame(dst, TypeAMQP, channel, CodeFlow)
	l.optional(f.NextIncomingID)
	l.uint(f.IncomingWindow)
	l.uint(f.NextOutgoingID)
	l.uint(f.OutgoingWindow)
	l.optional(f.Handle)
	l.optional(f.DeliveryCount)
	l.optional(f.LinkCredit)
	l.optional(f.Available)
	l.flag(f.Drain)
	l.flag(f.Echo)
	l.value(f.Properties)
	return Finish(l.end(), len(dst))
}

// Decode reads what [Performative] returned.
func (f *Flow) Decode(fields []byte) error {
	r := codec.NewReader(fields)
	outer := r.EnterList()
	f.NextIncomingID = readOptional(&r)
	f.IncomingWindow = readUint(&r, "incoming-window")
	f.NextOutgoingID = readUint(&r, "next-outgoing-id")
	f.OutgoingWindow = readUint(&r, "outgoing-window")
	f.Handle, f.DeliveryCount = readOptional(&r), readOptional(&r)
	f.LinkCredit, f.Available = readOptional(&r), readOptional(&r)
	f.Drain, f.Echo = r.Bool(), r.Bool()
	f.Properties = readMap(&r, "properties")
	return finish(&r, outer)
}

// Detach ends a link.
type Detach struct {
	Handle uint32
	Closed bool
	Error  *Error
}

// Append appends the frame.
func (d *Detach) Append(dst []byte, channel uint16) []byte {
	l := beginFrame(dst, TypeAMQP, channel, CodeDetach)
	l.uint(d.Handle)
	l.flag(d.Closed)
	l.error(d.Error)
	return Finish(l.end(), len(dst))
}

// Decode reads what [Performative] returned.
func (d *Detach) Decode(fields []byte) error {
	r := codec.NewReader(fields)
	outer := r.EnterList()
	d.Handle, d.Closed, d.Error = readUint(&r, "handle"), r.Bool(), readError(&r)
	return finish(&r, outer)
}
