package stomp

import (
	"bytes"
	"encoding/binary"
	"sync/atomic"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/stomp/frame"
)

// maxSharedBytes bounds a message whose rendering is shared. Beyond it, copying
// the body costs more than rendering the headers.
const maxSharedBytes = 2 << 10

// renderings lets a topic's subscribers share the part of a MESSAGE that is the
// same for all. Rendering it for each takes half the time of a fan-out to 1,000.
// Newer messages push older ones out.
type renderings [1024]struct {
	seen atomic.Uint64 // the last message rendered here, so that a lone subscriber stores nothing
	kept atomic.Pointer[rendering]
}

// rendering is a frame from its message-id line to its NUL. It never changes.
type rendering struct {
	text   []byte
	idHash messageIDHash

	// The fields below are those of the delivery from which the text was made.
	// The data is compared in full, since an interceptor may change it for each subscriber.
	data                         []byte
	id                           engine.MessageID
	version                      frame.Version
	count                        uint32
	arrivedMillis, expiresMillis int64
}

func (r *rendering) madeFrom(d *engine.Delivery, v frame.Version) bool {
	return r.id == d.ID && r.version == v && r.count == d.Count &&
		r.arrivedMillis == d.ArrivedMillis && r.expiresMillis == d.ExpiresMillis && bytes.Equal(r.data, d.Data)
}

// renderingKey gives consecutive ids consecutive places, and each version its own range.
func renderingKey(d *engine.Delivery, v frame.Version) uint64 {
	return binary.BigEndian.Uint64(d.ID[:8]) + binary.BigEndian.Uint64(d.ID[8:]) + 341*uint64(v)
}

func shareable(d *engine.Delivery) bool {
	return d.Address.Kind == engine.Topic && d.Tail == nil && len(d.Data) <= maxSharedBytes
}

func (all *renderings) find(d *engine.Delivery, v frame.Version) *rendering {
	if r := all[renderingKey(d, v)%uint64(len(all))].kept.Load(); r != nil && r.madeFrom(d, v) {
		return r
	}
	return nil
}

// offer keeps a copy of text, if the same message has been rendered here before.
func (all *renderings) offer(d *engine.Delivery, v frame.Version, text []byte, idHash messageIDHash) {
	key := renderingKey(d, v)
	place := &all[key%uint64(len(all))]
	if place.seen.Swap(key) == key && len(text) <= 2*maxSharedBytes {
		place.kept.Store(&rendering{
			text: bytes.Clone(text), idHash: idHash, data: bytes.Clone(d.Data),
			id: d.ID, version: v, count: d.Count, arrivedMillis: d.ArrivedMillis, expiresMillis: d.ExpiresMillis,
		})
	}
}
