package engine

import (
	"encoding/binary"

	"github.com/wagglemq/waggle/store"
)

// The first byte of a key says what it holds. A lower-case twin holds the same
// for non-durable messages that were spilled from memory, and is wiped at start.
// Numbers in keys are big-endian, so that keys sort by them.
const (
	keyBlob         = store.BulkKind // blob, chunk → a segment, or a piece of a large message
	keyCounts       = 'C'            // queue → its counts and the heads of its lanes
	keyScheduled    = 'D'            // queue, due, sequence → a run that is not due yet
	keyExpiry       = 'E'            // queue, earliest expiry, lane, last sequence → nothing
	keyReleased     = 'G'            // blob, owner → its size: it may have no owners left
	keyBoot         = 'I'            // → how often the shard was started, and has crashed
	keyLastValue    = 'K'            // queue, key → where its current message is
	keyRecord       = 'M'            // section, 0, name → a catalog record of a single node
	keyNotice       = 'N'            // shard, number → settlements owed to that shard
	keyOwner        = 'O'            // blob, owner → its size
	keyQueue        = 'Q'            // queue → its definition
	keyRun          = 'R'            // queue, lane, last sequence → a run
	keyPassingOwner = 'V'            // like keyOwner, for an owner that a restart ends
	keyWindow       = 'W'            // destination, number → a duplicate id
)

func kindFor(kind byte, durable bool) byte {
	if durable {
		return kind
	}
	return kind + store.LocalShift
}

// keyBuffer lets a key be built on the stack.
type keyBuffer [1 + 4*8]byte

func (k *keyBuffer) key(kind byte, parts ...uint64) []byte {
	key := append(k[:0], kind)
	for _, part := range parts {
		key = binary.BigEndian.AppendUint64(key, part)
	}
	return key
}

func makeKey(kind byte, parts ...uint64) []byte { return new(keyBuffer).key(kind, parts...) }

// keyPart returns the n-th number of a key, or 0 if it has none.
func keyPart(key []byte, n int) uint64 {
	if len(key) < 9+8*n {
		return 0
	}
	return binary.BigEndian.Uint64(key[1+8*n:])
}
