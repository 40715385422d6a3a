package bench

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// A body starts with a stamp: the magic, then the fields of [stamp].
const (
	magic     = "WGLB"
	stampSize = 24
)

type stamp struct {
	run, producer, sequence uint32
	due                     time.Duration // since the run began
}

// payloads makes and checks bodies. After its stamp each is a different stretch
// of one block of noise, which is too long for a compressor's window.
type payloads struct {
	size  int
	noise []byte
}

const noiseSize = 4 << 20

func newPayloads(size int) payloads {
	p := payloads{size: size, noise: make([]byte, noiseSize+size)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(p.noise) // It cannot fail.
	return p
}

func (p *payloads) filler(s stamp) []byte {
	const producerStride = 1_000_003
	at := (uint64(s.sequence)*uint64(p.size+1) + uint64(s.producer)*producerStride) % noiseSize
	return p.noise[at:][:p.size-stampSize]
}

func (p *payloads) append(dst []byte, s stamp) []byte {
	dst = binary.BigEndian.AppendUint32(append(dst, magic...), s.run)
	dst = binary.BigEndian.AppendUint32(dst, s.producer)
	dst = binary.BigEndian.AppendUint32(dst, s.sequence)
	dst = binary.BigEndian.AppendUint64(dst, uint64(s.due))
	return append(dst, p.filler(s)...)
}

var errForeign = errors.New("it got a message that no benchmark sent, and left it unacknowledged: choose an address that nothing else uses")

func readStamp(body []byte) (stamp, error) {
	if len(body) < stampSize || string(body[:len(magic)]) != magic {
		return stamp{}, errForeign
	}
	return stamp{
		run:      binary.BigEndian.Uint32(body[4:]),
		producer: binary.BigEndian.Uint32(body[8:]),
		sequence: binary.BigEndian.Uint32(body[12:]),
		due:      time.Duration(binary.BigEndian.Uint64(body[16:])),
	}, nil
}

func (p *payloads) check(body []byte, s stamp) error {
	if !bytes.Equal(body[stampSize:], p.filler(s)) {
		return fmt.Errorf("message %d of producer %d came back changed", s.sequence, s.producer)
	}
	return nil
}

// ledger remembers which of one producer's messages have arrived.
type ledger struct {
	mu   sync.Mutex
	seen []uint64
}

// first records an arrival and reports whether it is the first of that message.
func (l *ledger) first(sequence uint32) bool {
	word, bit := int(sequence/64), uint64(1)<<(sequence%64)
	l.mu.Lock()
	defer l.mu.Unlock()
	for word >= len(l.seen) {
		l.seen = append(l.seen, 0)
	}
	first := l.seen[word]&bit == 0
	l.seen[word] |= bit
	return first
}
