package message

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/wagglemq/waggle/protocol/codec"
)

// AppendPlain appends a value as a STOMP header shows it: text as it is,
// numbers and booleans printed, a timestamp in milliseconds, binary in base64,
// null as nothing, and lists and maps as JSON.
func AppendPlain(dst []byte, v codec.Value) []byte {
	if text, ok := v.Text(); ok {
		return append(dst, text...)
	}
	if n, ok := v.Int(); ok {
		return strconv.AppendInt(dst, n, 10)
	}
	if b, ok := v.Bool(); ok {
		return strconv.AppendBool(dst, b)
	}
	value, _, _ := codec.Decode(v) // What cannot be decoded shows as null does.
	return appendPlain(dst, value)
}

func appendPlain(dst []byte, value any) []byte {
	switch v := value.(type) {
	case nil:
		return dst
	case float32:
		return appendFloat(dst, float64(v), 32)
	case float64:
		return appendFloat(dst, v, 64)
	case codec.Decimal32:
		return appendDecimal(dst, v[:])
	case codec.Decimal64:
		return appendDecimal(dst, v[:])
	case codec.Decimal128:
		return appendDecimal(dst, v[:])
	case codec.Char:
		return utf8.AppendRune(dst, rune(v))
	case []byte:
		return base64.StdEncoding.AppendEncode(dst, v)
	case codec.Described:
		return appendPlain(dst, v.Value)
	case []any, codec.Array, codec.Map:
		return AppendJSON(dst, v)
	}
	return fmt.Append(dst, value)
}

// appendFloat spells the special values as Java and JavaScript do.
func appendFloat(dst []byte, f float64, bits int) []byte {
	switch abs := math.Abs(f); {
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	case abs != 0 && (abs < 1e-6 || abs >= 1e21):
		return strconv.AppendFloat(dst, f, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, f, 'f', -1, bits)
}

// AppendJSON appends a value that [codec.Decode] returned as JSON. Maps keep
// their order and descriptors are dropped. What JSON has no type for becomes a
// string, spelled as by [AppendPlain]; so does a map's key, except that a list
// or map in that place becomes the base64 of its encoding.
func AppendJSON(dst []byte, value any) []byte {
	switch v := value.(type) {
	case nil:
		return append(dst, "null"...)
	case bool, uint8, uint16, uint32, uint64, int8, int16, int32, int64, codec.Timestamp:
		return appendPlain(dst, v)
	case float32, float64, codec.Decimal32, codec.Decimal64, codec.Decimal128:
		text := appendPlain(nil, v)
		if last := text[len(text)-1]; last < '0' || last > '9' {
			return appendQuoted(dst, string(text))
		}
		return append(dst, text...)
	case string:
		return appendQuoted(dst, v)
	case codec.Described:
		return AppendJSON(dst, v.Value)
	case codec.Array:
		return AppendJSON(dst, v.Items)
	case []any:
		dst = append(dst, '[')
		for i, item := range v {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = AppendJSON(dst, item)
		}
		return append(dst, ']')
	case codec.Map:
		dst = append(dst, '{')
		for i, e := range v {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = AppendJSON(append(appendJSONKey(dst, e.Key), ':'), e.Value)
		}
		return append(dst, '}')
	}
	return appendQuoted(dst, string(appendPlain(nil, value)))
}

func appendJSONKey(dst []byte, key any) []byte {
	switch key.(type) {
	case []any, codec.Array, codec.Map, codec.Described:
		// JSON inside a JSON string would double its escapes at every level.
		key = codec.Append(nil, key)
	}
	return appendQuoted(dst, string(appendPlain(nil, key)))
}

func appendQuoted(dst []byte, text string) []byte {
	dst = append(dst, '"')
	for _, r := range text { // Invalid bytes become U+FFFD.
		switch {
		case r == '"' || r == '\\':
			dst = append(dst, '\\', byte(r))
		case r == '\n':
			dst = append(dst, `\n`...)
		case r < ' ':
			dst = fmt.Appendf(dst, `\u%04x`, r)
		default:
			dst = utf8.AppendRune(dst, r)
		}
	}
	return append(dst, '"')
}

// FromJSON converts one JSON value for [Builder.AppendValue] or
// [Builder.AddProperty]. Objects become [codec.Map] in their order, and whole
// numbers become int32 where they fit and else int64, so that JMS can read
// them with both getInt and getLong.
func FromJSON(text []byte) (any, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	value, err := readJSON(decoder, 0)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, fmt.Errorf("invalid JSON: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("invalid JSON: there is more after the first value")
	}
	return value, nil
}

func readJSON(decoder *json.Decoder, depth int) (any, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	switch t := token.(type) {
	case json.Number:
		n, err := t.Int64()
		if err != nil {
			return t.Float64()
		}
		if n == int64(int32(n)) {
			return int32(n), nil
		}
		return n, nil
	case json.Delim:
		// One level is left for the map section that may hold the value.
		if depth >= codec.MaxDepth-1 {
			return nil, fmt.Errorf("it is nested more than %d deep", codec.MaxDepth-1)
		}
		items := []any{}
		for decoder.More() {
			item, err := readJSON(decoder, depth+1)
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		if _, err := decoder.Token(); err != nil || t == '[' {
			return items, err
		}
		return pairUp(items), nil
	}
	return token, nil
}

// pairUp makes a map of an object's keys and values. A repeated key keeps its
// last value, as in JavaScript: AMQP forbids repeats.
func pairUp(items []any) codec.Map {
	m, places := codec.Map{}, map[any]int{}
	for ; len(items) >= 2; items = items[2:] {
		if i, seen := places[items[0]]; seen {
			m[i].Value = items[1]
			continue
		}
		places[items[0]] = len(m)
		m = append(m, codec.Entry{Key: items[0], Value: items[1]})
	}
	return m
}
