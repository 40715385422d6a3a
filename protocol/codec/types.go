// Package codec implements the AMQP 1.0 type system (part 1 of the
// specification). It offers three levels:
//
//   - Append functions encode one value each, in its shortest form.
//   - [Reader] and [Value] decode in place and never allocate.
//   - [Decode] and [Append] convert between bytes and Go values.
//
// It is not a supported API.
package codec

import (
	"encoding/hex"
	"time"
)

// Limits on what a decoder accepts.
const (
	// MaxDepth bounds the nesting of lists, maps, arrays and described values.
	MaxDepth = 100
	// MaxZeroWidth bounds, within one top-level value, the array elements that
	// occupy no bytes. Without it ten bytes could declare four billion nulls.
	MaxZeroWidth = 1 << 16
	// MaxDecodedItems bounds the items in one call of [Decode], where a byte of
	// input can become dozens of bytes of Go values.
	MaxDecodedItems = 1 << 20
)

// The format codes.
const (
	CodeDescribed  = 0x00
	CodeNull       = 0x40
	CodeTrue       = 0x41
	CodeFalse      = 0x42
	CodeUint0      = 0x43
	CodeUlong0     = 0x44
	CodeList0      = 0x45
	CodeUbyte      = 0x50
	CodeByte       = 0x51
	CodeSmallUint  = 0x52
	CodeSmallUlong = 0x53
	CodeSmallInt   = 0x54
	CodeSmallLong  = 0x55
	CodeBool       = 0x56
	CodeUshort     = 0x60
	CodeShort      = 0x61
	CodeUint       = 0x70
	CodeInt        = 0x71
	CodeFloat      = 0x72
	CodeChar       = 0x73
	CodeDecimal32  = 0x74
	CodeUlong      = 0x80
	CodeLong       = 0x81
	CodeDouble     = 0x82
	CodeTimestamp  = 0x83
	CodeDecimal64  = 0x84
	CodeDecimal128 = 0x94
	CodeUUID       = 0x98
	CodeBinary8    = 0xa0
	CodeString8    = 0xa1
	CodeSymbol8    = 0xa3
	CodeBinary32   = 0xb0
	CodeString32   = 0xb1
	CodeSymbol32   = 0xb3
	CodeList8      = 0xc0
	CodeMap8       = 0xc1
	CodeList32     = 0xd0
	CodeMap32      = 0xd1
	CodeArray8     = 0xe0
	CodeArray32    = 0xf0
)

// Kind is an AMQP type, whichever of its encodings is used.
type Kind uint8

// The kinds. KindInvalid stands for a format code that AMQP does not define.
const (
	KindInvalid Kind = iota
	KindNull
	KindBool
	KindUbyte
	KindUshort
	KindUint
	KindUlong
	KindByte
	KindShort
	KindInt
	KindLong
	KindFloat
	KindDouble
	KindDecimal32
	KindDecimal64
	KindDecimal128
	KindChar
	KindTimestamp
	KindUUID
	KindBinary
	KindString
	KindSymbol
	KindList
	KindMap
	KindArray
	KindDescribed
)

var kindNames = [...]string{
	"invalid", "null", "boolean", "ubyte", "ushort", "uint", "ulong", "byte", "short", "int", "long",
	"float", "double", "decimal32", "decimal64", "decimal128", "char", "timestamp", "uuid",
	"binary", "string", "symbol", "list", "map", "array", "described",
}

// String returns the type's name in the specification.
func (k Kind) String() string {
	if int(k) >= len(kindNames) {
		return kindNames[KindInvalid]
	}
	return kindNames[k]
}

var kinds = [256]Kind{
	CodeDescribed: KindDescribed, CodeNull: KindNull,
	CodeTrue: KindBool, CodeFalse: KindBool, CodeBool: KindBool,
	CodeUbyte: KindUbyte, CodeUshort: KindUshort,
	CodeUint0: KindUint, CodeSmallUint: KindUint, CodeUint: KindUint,
	CodeUlong0: KindUlong, CodeSmallUlong: KindUlong, CodeUlong: KindUlong,
	CodeByte: KindByte, CodeShort: KindShort,
	CodeSmallInt: KindInt, CodeInt: KindInt, CodeSmallLong: KindLong, CodeLong: KindLong,
	CodeFloat: KindFloat, CodeDouble: KindDouble,
	CodeDecimal32: KindDecimal32, CodeDecimal64: KindDecimal64, CodeDecimal128: KindDecimal128,
	CodeChar: KindChar, CodeTimestamp: KindTimestamp, CodeUUID: KindUUID,
	CodeBinary8: KindBinary, CodeBinary32: KindBinary,
	CodeString8: KindString, CodeString32: KindString,
	CodeSymbol8: KindSymbol, CodeSymbol32: KindSymbol,
	CodeList0: KindList, CodeList8: KindList, CodeList32: KindList,
	CodeMap8: KindMap, CodeMap32: KindMap, CodeArray8: KindArray, CodeArray32: KindArray,
}

// KindOf returns the type that a format code encodes.
func KindOf(code byte) Kind { return kinds[code] }

// Symbol is an AMQP symbol: a name from a constrained domain.
type Symbol string

// UUID is an RFC 4122 identifier.
type UUID [16]byte

// String returns the usual lower-case form with hyphens.
func (u UUID) String() string { return string(u.AppendTo(nil)) }

// AppendTo appends what String returns.
func (u UUID) AppendTo(dst []byte) []byte {
	start := 0
	for _, end := range [...]int{4, 6, 8, 10} {
		dst = append(hex.AppendEncode(dst, u[start:end]), '-')
		start = end
	}
	return hex.AppendEncode(dst, u[start:])
}

// Timestamp counts milliseconds since the Unix epoch.
type Timestamp int64

// Time converts t to a time in UTC.
func (t Timestamp) Time() time.Time { return time.UnixMilli(int64(t)).UTC() }

// Char is one Unicode character.
type Char rune

// The IEEE 754 decimals, in their binary integer encoding, big-endian.
type (
	Decimal32  [4]byte
	Decimal64  [8]byte
	Decimal128 [16]byte
)

// Described is a value with a descriptor, which is normally a uint64 or a Symbol.
type Described struct {
	Descriptor any
	Value      any
}

// Array is a sequence of values of one type.
type Array struct {
	// Descriptors describe every item, outermost first. Most arrays have none.
	Descriptors []any
	Kind        Kind
	Items       []any
}

// Map is an AMQP map. It keeps its order, and its keys may be of any type.
type Map []Entry

// Entry is one pair of a Map.
type Entry struct {
	Key   any
	Value any
}

// Get returns the value whose key is the string or symbol key.
func (m Map) Get(key string) (any, bool) {
	for _, e := range m {
		switch k := e.Key.(type) {
		case string:
			if k == key {
				return e.Value, true
			}
		case Symbol:
			if string(k) == key {
				return e.Value, true
			}
		}
	}
	return nil, false
}
