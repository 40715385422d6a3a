package pebbledb

import (
	"bytes"
	"encoding/binary"

	"github.com/wagglemq/waggle/store"
)

// The journal is numbered files of records, one for each group of batches. A
// record starts on a block, so no write touches what an earlier one made safe:
//
//	header | the group's large values | its Pebble batch | zeros
//
// In the batch, a reference stands in for each large value. So Pebble never
// copies those, and they are read from the journal for as long as they live.
const (
	// blockBytes is the unit of reads and writes, as direct I/O demands.
	blockBytes  = 4 << 10
	headerBytes = 24
	// largeBytes is the size from which a value is worth a read of its own.
	largeBytes = 8 << 10
)

func wholeBlocks(size int64) int64 { return (size + blockBytes - 1) &^ (blockBytes - 1) }

// place is a position in the journal. Files count from 1.
type place struct {
	file   uint64
	offset int64
}

func (p place) append(dst []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, p.file), uint64(p.offset))
}

func readPlace(data []byte) place {
	return place{binary.BigEndian.Uint64(data), int64(binary.BigEndian.Uint64(data[8:]))}
}

// secret is random, and never leaves its directory. It marks headers and
// references, so that nothing a client sends can pass for either.
type secret [16]byte

type header struct {
	group                  uint64
	valueBytes, batchBytes uint32
	batchSum               uint32
}

func (h header) recordBytes() int64 {
	return wholeBlocks(headerBytes + int64(h.valueBytes) + int64(h.batchBytes))
}

// headerSum covers the place too, since a reused file is full of older records.
func (s *secret) headerSum(at place, record []byte) uint32 {
	var summed [len(s) + 16 + headerBytes]byte
	return store.Checksum(append(at.append(append(summed[:0], s[:]...)), record[4:headerBytes]...))
}

func (s *secret) putHeader(record []byte, at place, h header) {
	binary.BigEndian.PutUint32(record[4:], h.batchSum)
	binary.BigEndian.PutUint64(record[8:], h.group)
	binary.BigEndian.PutUint32(record[16:], h.valueBytes)
	binary.BigEndian.PutUint32(record[20:], h.batchBytes)
	binary.BigEndian.PutUint32(record, s.headerSum(at, record))
}

func (s *secret) readHeader(record []byte, at place) (_ header, valid bool) {
	return header{
		batchSum: binary.BigEndian.Uint32(record[4:]), group: binary.BigEndian.Uint64(record[8:]),
		valueBytes: binary.BigEndian.Uint32(record[16:]), batchBytes: binary.BigEndian.Uint32(record[20:]),
	}, binary.BigEndian.Uint32(record) == s.headerSum(at, record)
}

// reference says where in the journal a value is.
type reference struct {
	place
	size, sum uint32
}

const referenceBytes = len(secret{}) + 16 + 8

func (s *secret) appendReference(dst []byte, r reference) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(r.append(append(dst, s[:]...)), r.size), r.sum)
}

// readReference tells a reference from a value that Pebble holds itself.
func (s *secret) readReference(stored []byte) (_ reference, is bool) {
	if len(stored) != referenceBytes || !bytes.HasPrefix(stored, s[:]) {
		return reference{}, false
	}
	fields := stored[len(s):]
	return reference{readPlace(fields), binary.BigEndian.Uint32(fields[16:]), binary.BigEndian.Uint32(fields[20:])}, true
}
