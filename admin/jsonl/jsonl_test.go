package jsonl

import (
	"bytes"
	"errors"
	"io"
	"math"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/wagglemq/waggle/protocol/codec"
)

func section(code uint64, value any) []byte {
	return codec.Append(codec.AppendDescriptor(nil, code), value)
}

func durableHeader() []byte { return section(sectionHeader, []any{true}) }

func readAll(text []byte) (messages [][]byte, err error) {
	for r := NewReader(bytes.NewReader(text)); ; {
		if _, err := r.Next(); errors.Is(err, io.EOF) {
			return messages, nil
		} else if err != nil {
			return messages, err
		}
		data, err := io.ReadAll(r)
		if err != nil {
			return messages, err
		}
		messages = append(messages, data)
	}
}

func roundTrip(t rapid.TB, e Entry) (text string, back []byte) {
	t.Helper()
	var file bytes.Buffer
	if err := Write(&file, e); err != nil {
		t.Fatal(err)
	}
	messages, err := readAll(file.Bytes())
	if err != nil || len(messages) != 1 {
		t.Fatalf("%.300s read back as %d messages, %v", file.String(), len(messages), err)
	}
	return file.String(), messages[0]
}

func TestSpellingOfEachType(t *testing.T) {
	for _, c := range []struct {
		value any
		want  string
	}{
		{nil, `null`}, {true, `true`}, {"hé\n", `"hé\n"`}, {int32(-5), `-5`},
		{uint8(1), `{"$ubyte":1}`}, {uint16(2), `{"$ushort":2}`}, {uint32(math.MaxUint32), `{"$uint":4294967295}`},
		{uint64(math.MaxUint64), `{"$ulong":"18446744073709551615"}`}, {int8(-1), `{"$byte":-1}`}, {int16(-2), `{"$short":-2}`},
		{int64(3), `{"$long":3}`}, {int64(math.MinInt64), `{"$long":"-9223372036854775808"}`},
		{float32(0.1), `{"$float":0.1}`}, {2.0, `{"$double":2}`}, {math.Inf(1), `{"$amqp":"gn/wAAAAAAAA"}`},
		{codec.Decimal32{1, 2, 3, 4}, `{"$amqp":"dAECAwQ="}`}, {codec.Char('é'), `{"$char":"é"}`},
		{codec.Timestamp(1500), `{"$timestamp":"1970-01-01T00:00:01.500Z"}`},
		{codec.UUID{15: 1}, `{"$uuid":"00000000-0000-0000-0000-000000000001"}`},
		{[]byte{0, 255}, `{"$binary":"AP8="}`}, {codec.Symbol("s"), `{"$symbol":"s"}`}, {[]any{int32(1), "a"}, `[1,"a"]`},
		{codec.Map{{Key: "b", Value: nil}, {Key: "a", Value: true}}, `{"b":null,"a":true}`},
		{codec.Map{{Key: "$long", Value: int32(1)}}, `{"$map":[["$long",1]]}`},
		{codec.Array{Kind: codec.KindInt, Items: []any{int32(1)}}, `{"$array":[1]}`},
		{codec.Described{Descriptor: codec.Symbol("d"), Value: "v"}, `{"$described":[{"$symbol":"d"},"v"]}`},
	} {
		data := append(durableHeader(), section(sectionValue, c.value)...)
		text, back := roundTrip(t, Entry{ID: "1", Data: data})
		if want := `{"id":"1","durable":true,"body":` + c.want + "}\n"; text != want || !bytes.Equal(back, data) {
			t.Errorf("%#v: wrote %swant  %sread back %x, want %x", c.value, text, want, back, data)
		}
	}
}

func anyValue(t *rapid.T, depth int) any {
	bits := rapid.Uint64().Draw(t, "bits")
	raw := rapid.SliceOfN(rapid.Byte(), 16, 16).Draw(t, "raw")
	text := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"$long", "a", "\xff"})).Draw(t, "text")
	scalars := []any{
		nil, bits%2 == 0, uint8(bits), uint16(bits), uint32(bits), bits, int8(bits), int16(bits), int32(bits), int64(bits),
		math.Float32frombits(uint32(bits)), math.Float64frombits(bits), rapid.Float64().Draw(t, "double"), rapid.Float32().Draw(t, "float"),
		codec.Decimal32(raw), codec.Decimal64(raw), codec.Decimal128(raw), codec.Char(rapid.Rune().Draw(t, "char")),
		codec.Timestamp(bits), codec.UUID(raw), raw, []byte(text), text, codec.Symbol(text),
	}
	choice := rapid.IntRange(0, len(scalars)+7).Draw(t, "kind")
	if choice < len(scalars) || depth == 0 {
		return scalars[choice%len(scalars)]
	}
	a, b := anyValue(t, depth-1), anyValue(t, depth-1)
	switch choice % 5 {
	case 0:
		return []any{a, b}
	case 1:
		return codec.Map{{Key: a, Value: b}}
	case 2:
		return codec.Map{{Key: text, Value: a}, {Key: "a", Value: b}}
	case 3:
		if _, described := a.(codec.Described); !described {
			return codec.Array{Kind: kindOf(a), Items: []any{a, a}[:bits%3]}
		}
	}
	return codec.Described{Descriptor: bits, Value: a}
}

func TestAnyMessageComesBackByteForByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		properties := make([]any, len(propertyFields))
		for i := range properties {
			properties[i] = anyValue(t, 1)
		}
		properties[len(properties)-1] = "last"
		bodies := [][]byte{
			section(sectionValue, anyValue(t, 3)), section(sectionSequence, []any{anyValue(t, 2)}),
			section(sectionData, rapid.SliceOf(rapid.Byte()).Draw(t, "data")),
			append(section(sectionData, []byte("a")), section(sectionData, []byte("b"))...),
		}
		data := bytes.Join([][]byte{
			section(sectionHeader, []any{rapid.Bool().Draw(t, "durable"), uint8(7), uint32(5)}),
			section(sectionAnnotations, codec.Map{{Key: rapid.SampledFrom([]any{codec.Symbol("$x"), uint64(1)}).Draw(t, "key"), Value: anyValue(t, 2)}}),
			section(sectionProperties, properties),
			section(sectionApplication, codec.Map{{Key: "$long", Value: anyValue(t, 0)}}),
			rapid.SampledFrom(bodies).Draw(t, "body"),
			section(sectionFooter, codec.Map{{Key: codec.Symbol("sum"), Value: anyValue(t, 1)}}),
		}, nil)
		if text, back := roundTrip(t, Entry{Data: data}); !bytes.Equal(back, data) {
			t.Fatalf("%sread back %x\nwant      %x", text, back, data)
		}
	})
}

func TestDeepNestingSurvives(t *testing.T) {
	var value any
	for range codec.MaxDepth - 5 {
		value = codec.Map{{Key: int32(1), Value: value}}
	}
	data := append(durableHeader(), section(sectionValue, value)...)
	if _, back := roundTrip(t, Entry{Data: data}); !bytes.Equal(back, data) {
		t.Error("the message changed")
	}
}

func TestLargeMessageTravelsInChunks(t *testing.T) {
	whole := append(durableHeader(), section(sectionData, bytes.Repeat([]byte{1, 2, 3}, chunkBytes))...)
	text, back := roundTrip(t, Entry{Data: whole[:10], Tail: bytes.NewReader(whole[10:])})
	lines := strings.SplitAfter(text, "\n")
	if !bytes.Equal(back, whole) || len(lines) != 6 {
		t.Fatalf("%d lines gave %d of %d bytes", len(lines)-1, len(back), len(whole))
	}
	if _, err := readAll([]byte(strings.Join(lines[:4], ""))); err == nil || !strings.Contains(err.Error(), "lacks its last") {
		t.Errorf("a cut file gave %v", err)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = `{"body":"é"}` + "\n" + `{"body":2,"created":"1970-01-01T00:00:01Z"}` + "\n"
	want, err := readAll([]byte(clean))
	if err != nil || !bytes.HasPrefix(want[0], durableHeader()) {
		t.Fatalf("a line without durable must be durable: %x, %v", want, err)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"byte-order mark": "\ufeff" + clean, "UTF-16": utf16, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"),
		"blank lines": "\n" + strings.ReplaceAll(clean, "\n", "\n \n"), "no last newline": strings.TrimSpace(clean),
		"time with a space and a short zone": strings.Replace(clean, "T00:00:01Z", " 01:00:01+0100", 1),
		"joined":                             strings.Replace(clean, "\n", "\n\ufeff", 1),
	} {
		if got, err := readAll([]byte(text)); err != nil || !bytes.Equal(bytes.Join(got, nil), bytes.Join(want, nil)) {
			t.Errorf("%s: got %x, %v", name, got, err)
		}
	}
}

func TestBadLinesAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		`{"body":`:                              "jq -c",
		`[{"body":1}]`:                          "not an object",
		`{"boddy":1}`:                           `"boddy" is not known`,
		`{"durable":true}`:                      "exactly one of",
		`{"body":1,"data":"x"}`:                 "exactly one of",
		`{"body":{"$ubyte":256}}`:               "$ubyte cannot hold 256",
		`{"body":{"$uint":-1}}`:                 "$uint cannot hold -1",
		`{"body":{"$long":1.5}}`:                "$long cannot hold 1.5",
		`{"body":{"$float":1e60}}`:              "$float cannot hold",
		`{"body":{"$lng":1}}`:                   "is not a type",
		`{"body":{"$array":[1,"a"]}}`:           "of one type",
		`{"body":{"$amqp":"oQU="}}`:             "$amqp cannot hold",
		`{"body":1,"priority":"high"}`:          `priority: "high" is not of the type ubyte`,
		`{"body":1,"created":"01/02/2024"}`:     "with its zone",
		`{"body":1,"properties":[]}`:            "not a JSON object",
		`{"body":1,"properties":{"a":{"$":1}}}`: `properties: "a":`,
		"{\"body\":\"\xe9\"}":                   "not UTF-8",
		`{"chunk":"AA=="}`:                      "belongs to no message",
		`{"amqp_bytes":-1}`:                     "above 0",
		`{"amqp_bytes":999999999999}`:           "lacks its last",
		strings.Repeat("x", maxLineBytes+1):     "8 MiB",
	} {
		_, err := readAll([]byte("{\"body\":0}\n" + line + "\n"))
		if syntax, ok := errors.AsType[*SyntaxError](err); !ok || syntax.Line != 2 || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50s: got %v, want line 2 and %q", line, err, want)
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add([]byte(`{"priority":1,"created":5,"body":{"$array":[{"$map":[[1,{"$float":2}]]}]}}` + "\n" + `{"amqp_bytes":1}` + "\n" + `{"chunk":"AA=="}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if _, err := readAll(text); err != nil && !errors.As(err, new(*SyntaxError)) {
			t.Errorf("the error names no line: %v", err)
		}
	})
}
