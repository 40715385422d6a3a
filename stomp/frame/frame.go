// Package frame reads and writes the frames of STOMP 1.0, 1.1 and 1.2, for
// either end of a connection, without allocating. It is not a supported API.
package frame

import (
	"bytes"
	"strconv"
)

// Version is a version of the protocol. It decides escapes and padding.
type Version uint8

// The versions.
const (
	V10 Version = iota
	V11
	V12
)

func (v Version) String() string { return [...]string{"1.0", "1.1", "1.2"}[v] }

// Command is a frame's first line.
type Command uint8

// The client's commands, then the server's.
const (
	Send Command = iota + 1
	Ack
	Nack
	Subscribe
	Unsubscribe
	Begin
	Commit
	Abort
	Connect
	Stomp
	Disconnect

	Message
	Receipt
	Connected
	Error
)

var commandNames = [...]string{
	"", "SEND", "ACK", "NACK", "SUBSCRIBE", "UNSUBSCRIBE", "BEGIN", "COMMIT", "ABORT", "CONNECT", "STOMP", "DISCONNECT",
	"MESSAGE", "RECEIPT", "CONNECTED", "ERROR",
}

func (c Command) String() string { return commandNames[c] }

// opening reports whether the frame precedes the choice of a version, and so has no escapes.
func (c Command) opening() bool { return c == Connect || c == Stomp || c == Connected }

// Header is one header, unescaped.
type Header struct{ Name, Value []byte }

// Frame is a decoded frame, or one part of a frame with a long body.
type Frame struct {
	Command Command
	// Headers are in their order, repeats included.
	Headers []Header
	Body    []byte
	// Length is the content-length, or -1 if there is none.
	Length int64
	// Offset is where Body begins within the whole body, and More says that
	// another part follows. See [Decoder.BodyBufferBytes].
	Offset int64
	More   bool
}

// Get returns the first value of a header, or nil if there is none.
func (f *Frame) Get(name string) []byte {
	for i := range f.Headers {
		if string(f.Headers[i].Name) == name {
			return f.Headers[i].Value
		}
	}
	return nil
}

// Text is a string or bytes, either of which the encoders take.
type Text interface{ ~string | ~[]byte }

// AppendCommand starts a frame.
func AppendCommand(dst []byte, c Command) []byte {
	return append(append(dst, commandNames[c]...), '\n')
}

// AppendHeader appends a header with the version's escapes. Use V10 for
// CONNECT and CONNECTED. Nothing can break out of the line: 1.0, which has no
// escapes, gets those of 1.1 for line ends and for colons in names, and NUL, which
// no version can carry, becomes U+FFFD.
func AppendHeader[N, V Text](dst []byte, v Version, name N, value V) []byte {
	dst = append(appendEscaped(dst, name, escapesFor[v]|escapeColon), ':')
	return append(appendEscaped(dst, value, escapesFor[v]), '\n')
}

// AppendValue appends part of a header's value, escaped as by [AppendHeader].
func AppendValue[V Text](dst []byte, v Version, value V) []byte {
	return appendEscaped(dst, value, escapesFor[v])
}

// AppendNumber appends a header whose name needs no escapes.
func AppendNumber(dst []byte, name string, value int64) []byte {
	return append(strconv.AppendInt(append(append(dst, name...), ':'), value, 10), '\n')
}

// AppendBody ends the headers and the frame. It adds no content-length.
func AppendBody[T Text](dst []byte, body T) []byte {
	return append(append(append(dst, '\n'), body...), 0)
}

// Append appends a whole frame as it is.
func Append(dst []byte, v Version, f *Frame) []byte {
	if f.Command.opening() {
		v = V10
	}
	dst = AppendCommand(dst, f.Command)
	for _, h := range f.Headers {
		dst = AppendHeader(dst, v, h.Name, h.Value)
	}
	return AppendBody(dst, f.Body)
}

const (
	escapeAlways = 1 << iota
	escapeColon
	escapeBackslash
	escapeReturn
)

var (
	escapeClass   = [256]uint8{0: escapeAlways, '\n': escapeAlways, ':': escapeColon, '\\': escapeBackslash, '\r': escapeReturn}
	escapeText    = [...]string{0: "\uFFFD", '\n': `\n`, ':': `\c`, '\\': `\\`, '\r': `\r`}
	unescapedByte = [256]byte{'n': '\n', 'c': ':', '\\': '\\', 'r': '\r'}
	escapesFor    = [...]uint8{
		V10: escapeAlways,
		V11: escapeAlways | escapeColon | escapeBackslash,
		V12: escapeAlways | escapeColon | escapeBackslash | escapeReturn,
	}
)

func appendEscaped[T Text](dst []byte, text T, classes uint8) []byte {
	start := 0
	for i := range len(text) {
		if c := text[i]; escapeClass[c]&classes != 0 {
			dst = append(append(dst, text[start:i]...), escapeText[c]...)
			start = i + 1
		}
	}
	return append(dst, text[start:]...)
}

// appendUnescaped keeps an unknown escape as it is, as ActiveMQ Classic does:
// clients send Windows paths unescaped.
func appendUnescaped(dst, text []byte) []byte {
	for {
		at := bytes.IndexByte(text, '\\')
		if at < 0 || at == len(text)-1 {
			return append(dst, text...)
		}
		if c := unescapedByte[text[at+1]]; c != 0 {
			dst, text = append(append(dst, text[:at]...), c), text[at+2:]
		} else {
			dst, text = append(dst, text[:at+1]...), text[at+1:]
		}
	}
}

// ParseInt reads a decimal number of up to 18 digits, with an optional sign.
func ParseInt(text []byte) (n int64, ok bool) {
	text = Trim(text)
	sign := int64(1)
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		if text[0] == '-' {
			sign = -1
		}
		text = text[1:]
	}
	if len(text) == 0 || len(text) > 18 {
		return 0, false
	}
	for _, c := range text {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = n*10 + int64(c-'0')
	}
	return sign * n, true
}

// Trim cuts padding from both ends. The result is nil only if text is nil.
func Trim(text []byte) []byte {
	for len(text) > 0 && isPadding(text[0]) {
		text = text[1:]
	}
	for len(text) > 0 && isPadding(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
}

func isPadding(c byte) bool { return c == ' ' || c == '\t' || c == '\r' }
