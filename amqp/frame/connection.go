package frame

import (
	"math"

	"github.com/wagglemq/waggle/protocol/codec"
)

// Open starts a connection. Decode fills in the defaults of the limits.
type Open struct {
	ContainerID, Hostname string
	MaxFrameSize          uint32 // 0 is written as no limit
	ChannelMax            uint16
	IdleTimeoutMillis     uint32
	Offered, Desired      []codec.Symbol
	Properties            codec.Value
}

// Append appends the frame.
func (o *Open) Append(dst []byte) []byte {
	l := beginFrame(dst, TypeAMQP, 0, CodeOpen)
	l.buf = codec.AppendString(l.next(), o.ContainerID)
	l.string(o.Hostname)
	l.nonZero(o.MaxFrameSize)
	l.buf = codec.AppendUshort(l.next(), o.ChannelMax)
	l.nonZero(o.IdleTimeoutMillis)
	l.null() // outgoing-locales
	l.null() // incoming-locales
	l.symbols(o.Offered)
	l.symbols(o.Desired)
	l.value(o.Properties)
	return Finish(l.end(), len(dst))
}

// Decode reads what [Performative] returned.
func (o *Open) Decode(fields []byte) error {
	r := codec.NewReader(fields)
	outer := r.EnterList()
	require(&r, "container-id")
	o.ContainerID, o.Hostname = string(r.Str()), string(r.Str())
	o.MaxFrameSize = readOptional(&r).Or(math.MaxUint32)
	o.ChannelMax = math.MaxUint16
	if !r.Null() {
		o.ChannelMax = r.Ushort()
	}
	o.IdleTimeoutMillis = r.Uint()
	r.Skip() // outgoing-locales
	r.Skip() // incoming-locales
	o.Offered, o.Desired = r.Symbols(), r.Symbols()
	o.Properties = readMap(&r, "properties")
	return finish(&r, outer)
}

// Begin starts a session.
type Begin struct {
	RemoteChannel                  Optional // set in a reply
	NextOutgoingID                 uint32
	IncomingWindow, OutgoingWindow uint32
	HandleMax                      Optional
}

// Append appends the frame.
func (b *Begin) Append(dst []byte, channel uint16) []byte {
	l := beginFrame(dst, TypeAMQP, channel, CodeBegin)
	if l.present(b.RemoteChannel.Set) {
		l.buf = codec.AppendUshort(l.buf, uint16(b.RemoteChannel.Value))
	}
	l.uint(b.NextOutgoingID)
	l.uint(b.IncomingWindow)
	l.uint(b.OutgoingWindow)
	l.optional(b.HandleMax)
	return Finish(l.end(), len(dst))
}

// Decode reads what [Performative] returned.
func (b *Begin) Decode(fields []byte) error {
	r := codec.NewReader(fields)
	outer := r.EnterList()
	b.RemoteChannel = Optional{}
	if !r.Null() {
		b.RemoteChannel = Some(uint32(r.Ushort()))
	}
	b.NextOutgoingID = readUint(&r, "next-outgoing-id")
	b.IncomingWindow = readUint(&r, "incoming-window")
	b.OutgoingWindow = readUint(&r, "outgoing-window")
	b.HandleMax = readOptional(&r)
	return finish(&r, outer)
}

// End ends a session.
type End struct{ Error *Error }

// Append appends the frame.
func (e *End) Append(dst []byte, channel uint16) []byte {
	l := beginFrame(dst, TypeAMQP, channel, CodeEnd)
	l.error(e.Error)
	return Finish(l.end(), len(dst))
}

// Decode reads what [Performative] returned.
func (e *End) Decode(fields []byte) error {
	r := codec.NewReader(fields)
	outer := r.EnterList()
	e.Error = readError(&r)
	return finish(&r, outer)
}

// Close ends a connection.
type Close struct{ Error *Error }

// Append appends the frame.
func (c *Close) Append(dst []byte) []byte {
	l := beginFrame(dst, TypeAMQP, 0, CodeClose)
	l.error(c.Error)
	return Finish(l.end(), len(dst))
}

// Decode reads what [Performative] returned.
func (c *Close) Decode(fields []byte) error { return (*End)(c).Decode(fields) }
