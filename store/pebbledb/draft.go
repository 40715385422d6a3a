package pebbledb

import "unsafe"

// maxKeptBytes is the largest buffer that is kept for the next group.
const maxKeptBytes = 2 * maxGroupBytes

// draft is a record as the pieces of one vectored write, each of whole blocks.
// A large value that starts on a block in memory is written from where it lies.
type draft struct {
	copied []byte
	loans  []loan
	// loanBytes is the length of all loans.
	loanBytes int
	pieces    [][]byte
}

// loan is whole blocks of a value that are not copied. In the record they follow copied[:at].
type loan struct {
	at     int
	blocks []byte
}

// reset leaves room for the header.
func (d *draft) reset() {
	if d.copied == nil || cap(d.copied) > maxKeptBytes {
		d.copied = make([]byte, 0, aheadBytes)
	}
	d.copied, d.loanBytes = d.copied[:headerBytes], 0
}

// release lets the values go.
func (d *draft) release() {
	clear(d.loans)
	clear(d.pieces)
	d.loans, d.pieces = d.loans[:0], d.pieces[:0]
}

func (d *draft) size() int64 { return int64(len(d.copied) + d.loanBytes) }

// add returns where in the record the data starts.
func (d *draft) add(data []byte) (offset int64) {
	offset = d.size()
	d.copied = append(d.copied, data...)
	return offset
}

// addValue is add for data that never changes, and may start after a gap.
func (d *draft) addValue(value []byte) (offset int64) {
	if len(value) < pagedBytes || uintptr(unsafe.Pointer(&value[0]))%blockBytes != 0 {
		return d.add(value)
	}
	d.padTo(wholeBlocks(d.size()))
	offset = d.size()
	lent := len(value) &^ (blockBytes - 1)
	d.loans, d.loanBytes = append(d.loans, loan{len(d.copied), value[:lent]}), d.loanBytes+lent
	d.add(value[lent:])
	return offset
}

func (d *draft) padTo(size int64) { d.copied = append(d.copied, make([]byte, size-d.size())...) }

// blocks returns the pieces, once the record has been padded.
func (d *draft) blocks() [][]byte {
	start := 0
	d.pieces = d.pieces[:0]
	for _, l := range d.loans {
		d.pieces, start = append(d.pieces, d.copied[start:l.at], l.blocks), l.at
	}
	d.pieces = append(d.pieces, d.copied[start:])
	return d.pieces
}
