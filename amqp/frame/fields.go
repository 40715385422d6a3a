package frame

import (
	"fmt"

	"github.com/wagglemq/waggle/protocol/codec"
)

// Optional is a number whose absence has a meaning.
type Optional struct {
	Value uint32
	Set   bool
}

// Some returns an Optional that is set.
func Some(value uint32) Optional { return Optional{Value: value, Set: true} }

// Or returns the value, or fallback if there is none.
func (o Optional) Or(fallback uint32) uint32 {
	if o.Set {
		return o.Value
	}
	return fallback
}

func readOptional(r *codec.Reader) Optional {
	if r.Null() {
		return Optional{}
	}
	return Some(r.Uint())
}

// require fails the reader if the next field is absent.
func require(r *codec.Reader, field string) {
	if r.Peek() == codec.KindNull && r.Err() == nil {
		r.Fail(fmt.Errorf("%w: %s is mandatory", ErrField, field))
	}
}

func readUint(r *codec.Reader, field string) uint32 {
	require(r, field)
	return r.Uint()
}

func readMap(r *codec.Reader, field string) codec.Value {
	value := r.Value()
	if !value.IsNull() && value.Kind() != codec.KindMap {
		r.Fail(fmt.Errorf("%w: %s must be a map, not %s", codec.ErrType, field, value.Kind()))
		return nil
	}
	return value
}

// readChoice reads a ubyte field with the choices 0 to last.
func readChoice(r *codec.Reader, field string, last, fallback uint8) uint8 {
	if r.Null() {
		return fallback
	}
	choice := r.Ubyte()
	if choice > last {
		r.Fail(fmt.Errorf("%w: %s is %d, and may be 0 to %d", ErrField, field, choice, last))
	}
	return choice
}

// finish leaves a performative's list, which nothing may follow.
func finish(r *codec.Reader, outer codec.Scope) error {
	r.Leave(outer)
	if extra := len(r.Rest()); extra > 0 {
		return fmt.Errorf("%w: %d bytes follow the performative", codec.ErrMalformed, extra)
	}
	return r.Err()
}

// list writes a composite value and leaves out its trailing nulls. Methods
// named for a type write null for the zero value, except uint.
type list struct {
	buf           []byte
	mark          int
	count, absent int // fields written, and nulls held back after them
}

func beginList(dst []byte, code Code) list {
	dst, mark := codec.BeginList(append(dst, codec.CodeDescribed, codec.CodeSmallUlong, byte(code)))
	return list{buf: dst, mark: mark}
}

func beginFrame(dst []byte, frameType uint8, channel uint16, code Code) list {
	return beginList(append(dst, 0, 0, 0, 0, HeaderSize/4, frameType, byte(channel>>8), byte(channel)), code)
}

// present starts the next field if it has a value, and reports whether it has.
func (l *list) present(has bool) bool {
	if !has {
		l.absent++
		return false
	}
	for ; l.absent > 0; l.absent-- {
		l.buf = append(l.buf, codec.CodeNull)
		l.count++
	}
	l.count++
	return true
}

// next starts a field that has a value, and returns the buffer to append it to.
func (l *list) next() []byte {
	l.present(true)
	return l.buf
}

func (l *list) null()         { l.absent++ }
func (l *list) uint(v uint32) { l.buf = codec.AppendUint(l.next(), v) }
func (l *list) end() []byte   { return codec.EndList(l.buf, l.mark, l.count) }

func (l *list) optional(v Optional) {
	if l.present(v.Set) {
		l.buf = codec.AppendUint(l.buf, v.Value)
	}
}

func (l *list) nonZero(v uint32) { l.optional(Optional{Value: v, Set: v != 0}) }

func (l *list) flag(v bool) {
	if l.present(v) {
		l.buf = append(l.buf, codec.CodeTrue)
	}
}

func (l *list) string(v string) {
	if l.present(v != "") {
		l.buf = codec.AppendString(l.buf, v)
	}
}

func (l *list) symbol(v codec.Symbol) {
	if l.present(v != "") {
		l.buf = codec.AppendSymbol(l.buf, v)
	}
}

func (l *list) symbols(v []codec.Symbol) {
	if l.present(len(v) > 0) {
		l.buf = codec.AppendSymbols(l.buf, v)
	}
}

func (l *list) binary(v []byte) {
	if l.present(v != nil) {
		l.buf = codec.AppendBinary(l.buf, v)
	}
}

func (l *list) value(v codec.Value) {
	if l.present(len(v) > 0) {
		l.buf = append(l.buf, v...)
	}
}

func (l *list) error(e *Error) {
	if l.present(e != nil) {
		l.buf = e.append(l.buf)
	}
}

func (l *list) state(s *State) {
	if l.present(!s.IsZero()) {
		l.buf = s.append(l.buf)
	}
}
