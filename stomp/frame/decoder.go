package frame

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// Limits bound the part of a frame before its body. A zero takes the default.
type Limits struct {
	LineBytes int
	Headers   int
	HeadBytes int // the command and all headers together
}

// The default limits.
const (
	DefaultLineBytes = 64 << 10
	DefaultHeaders   = 1000
	DefaultHeadBytes = 256 << 10
)

// Every error of a [Decoder] wraps one of these.
var (
	ErrMalformed = errors.New("malformed frame")
	ErrLimit     = errors.New("frame over a limit")
)

// Decoder cuts a byte stream into frames. It copies only what straddles two
// calls, and never allocates for a declared length. The zero value reads 1.0.
type Decoder struct {
	// Version may change between frames.
	Version Version
	Limits  Limits
	// BodyBufferBytes, if positive, is the longest body that is gathered. A
	// longer one comes in parts: see [Frame.More].
	BodyBufferBytes int

	frame     Frame
	state     state
	bodyBytes int64 // taken so far

	head, body []byte
	lineEnds   []int32 // where in the head each line feed is
	unescaped  []byte
}

type state uint8

const (
	betweenFrames state = iota
	inHead
	inBody
	inParts
)

// Next returns the next frame and the bytes after it, or nil if it has used up
// data and needs more. The frame is valid until the next call, and may alias
// data. Heart-beats are skipped. After an error the stream cannot go on.
func (d *Decoder) Next(data []byte) (f *Frame, rest []byte, err error) {
	var headInData []byte // set if the head has not been copied
	if d.state == betweenFrames {
		// A stray NUL between frames is skipped too, because some clients end a frame twice.
		for len(data) > 0 && (data[0] == '\n' || data[0] == 0 || isPadding(data[0])) {
			data = data[1:]
		}
		if len(data) == 0 {
			return nil, nil, nil
		}
		d.frame = Frame{Headers: d.frame.Headers[:0]}
		d.head, d.body, d.lineEnds = d.head[:0], d.body[:0], d.lineEnds[:0]
		d.state, d.bodyBytes = inHead, 0
	}
	if d.state == inHead {
		size, complete, err := d.scanHead(data)
		if err != nil {
			return nil, nil, err
		}
		head := data[:size]
		if complete && len(d.head) == 0 {
			headInData = head
		} else {
			d.head = append(d.head, head...)
			head = d.head
		}
		if !complete {
			return nil, nil, nil
		}
		if err := d.parseHead(head); err != nil {
			return nil, nil, err
		}
		d.state, data = inBody, data[size:]
	}
	f, rest, err = d.nextBody(data)
	if err == nil && d.state != betweenFrames && headInData != nil {
		d.head = append(d.head, headInData...)
		err = d.parseHead(d.head)
	}
	return f, rest, err
}

// Current returns the frame being read, with the headers that were understood.
// After an error it tells which receipt the client asked for.
func (d *Decoder) Current() *Frame { return &d.frame }

// InFrame reports whether the bytes so far end in the middle of a frame.
func (d *Decoder) InFrame() bool { return d.state != betweenFrames }

// BufferBytes returns how much memory the decoder holds.
func (d *Decoder) BufferBytes() int {
	const headerBytes = 48
	return cap(d.head) + cap(d.body) + cap(d.unescaped) + headerBytes*cap(d.frame.Headers) + 4*cap(d.lineEnds)
}

// Shrink gives up spare memory, and with it the last frame returned.
func (d *Decoder) Shrink() {
	if d.state == betweenFrames {
		*d = Decoder{Version: d.Version, Limits: d.Limits, BodyBufferBytes: d.BodyBufferBytes}
		return
	}
	if d.state != inBody {
		d.body, d.frame.Body = nil, nil
	} else if cap(d.body) > 2*len(d.body) {
		d.body = bytes.Clone(d.body)
	}
	if cap(d.head) > 2*len(d.head)+64 {
		d.head, d.frame.Headers, d.unescaped = bytes.Clone(d.head), nil, nil
		if d.state != inHead {
			_ = d.parseHead(d.head) // The same bytes have parsed before, so this cannot fail.
		}
	}
}

// scanHead finds how much of data belongs to the head that d.head begins.
func (d *Decoder) scanHead(data []byte) (size int, complete bool, err error) {
	maxLine, maxHeaders := cmp.Or(d.Limits.LineBytes, DefaultLineBytes), cmp.Or(d.Limits.Headers, DefaultHeaders)
	maxHead := cmp.Or(d.Limits.HeadBytes, DefaultHeadBytes)
	held, lineStart := len(d.head), 0
	if lines := len(d.lineEnds); lines > 0 {
		lineStart = int(d.lineEnds[lines-1]) + 1
	}
	for size < len(data) && !complete && err == nil {
		end := bytes.IndexByte(data[size:], '\n')
		if end < 0 {
			size = len(data)
		} else {
			size += end + 1
		}
		lineBytes := held + size - lineStart
		if end >= 0 {
			lineBytes--
			complete = lineBytes == 0 || lineBytes == 1 && d.byteAt(lineStart, data) == '\r'
			lineStart = held + size
			d.lineEnds = append(d.lineEnds, int32(lineStart-1))
		}
		switch {
		case lineBytes > maxLine:
			err = fmt.Errorf("%w: a header line is longer than %d bytes; put large values in the body", ErrLimit, maxLine)
		case !complete && len(d.lineEnds)-1 > maxHeaders:
			err = fmt.Errorf("%w: it has more than %d headers; send fewer", ErrLimit, maxHeaders)
		case held+size > maxHead:
			err = fmt.Errorf("%w: its headers are longer than %d bytes together; put large values in the body", ErrLimit, maxHead)
		}
	}
	if bytes.IndexByte(data[:size], 0) >= 0 {
		err = fmt.Errorf("%w: a NUL came among the headers; end them with a blank line", ErrMalformed)
	}
	return size, complete, err
}

func (d *Decoder) byteAt(i int, data []byte) byte {
	if i < len(d.head) {
		return d.head[i]
	}
	return data[i-len(d.head)]
}

// parseHead reads a head that scanHead found complete.
func (d *Decoder) parseHead(head []byte) (err error) {
	f := &d.frame
	f.Headers, f.Length = f.Headers[:0], -1
	command, lines := head[:d.lineEnds[0]], head[d.lineEnds[0]+1:]
	f.Command = parseCommand(Trim(command))
	if f.Command == 0 {
		err = fmt.Errorf("%w: %.40q is no STOMP command; if it is the rest of a body, give that a content-length in bytes", ErrMalformed, command)
	} else if !utf8.Valid(lines) {
		err = fmt.Errorf("%w: its headers are not UTF-8; encode them so, or put binary data in the body", ErrMalformed)
	}
	// Before 1.2 a CR is data, unless the client plainly ends its lines so.
	crlf := d.Version == V12 || f.Command.opening() || command[len(command)-1] == '\r'
	if notHeader := d.splitHeaders(head, crlf); notHeader != nil && err == nil {
		err = fmt.Errorf("%w: the header line %.40q is not name:value; put a blank line before the body", ErrMalformed, notHeader)
	}
	switch {
	case f.Command.opening():
	case d.Version == V10:
		for i := range f.Headers {
			h := &f.Headers[i]
			h.Name, h.Value = Trim(h.Name), Trim(h.Value)
		}
	default:
		d.unescapeHeaders(lines)
	}
	if text := f.Get("content-length"); text != nil && err == nil {
		var ok bool
		f.Length, ok = ParseInt(text)
		if !ok || f.Length < 0 {
			err = fmt.Errorf("%w: the content-length %.40q is no number of bytes", ErrMalformed, text)
		}
	}
	return err
}

func parseCommand(text []byte) Command {
	for c := Send; c <= Error; c++ {
		if string(text) == commandNames[c] {
			return c
		}
	}
	for c := Send; c <= Error; c++ {
		if bytes.EqualFold(text, []byte(commandNames[c])) {
			return c
		}
	}
	return 0
}

// splitHeaders lists the head's headers as they are spelled, and returns the first line that is not name:value.
// It fills each header in place, because appending a Header builds it aside and copies it, which is slower.
func (d *Decoder) splitHeaders(head []byte, crlf bool) (notHeader []byte) {
	headers, count := slices.Grow(d.frame.Headers, len(d.lineEnds)), 0
	headers = headers[:cap(headers)]
	start := int(d.lineEnds[0]) + 1
	for _, lineEnd := range d.lineEnds[1 : len(d.lineEnds)-1] {
		line := head[start:lineEnd:lineEnd]
		start = int(lineEnd) + 1
		if crlf && line[len(line)-1] == '\r' {
			line = line[:len(line)-1]
		}
		if colon := bytes.IndexByte(line, ':'); colon > 0 {
			headers[count].Name, headers[count].Value = line[:colon], line[colon+1:]
			count++
		} else if notHeader == nil {
			notHeader = line
		}
	}
	d.frame.Headers = headers[:count]
	return notHeader
}

// unescapeHeaders replaces the escapes in the frame's headers. It counts the backslashes in lines, and
// stops after the last of them, since often only the message-id has one.
func (d *Decoder) unescapeHeaders(lines []byte) {
	d.unescaped = d.unescaped[:0]
	left := bytes.Count(lines, []byte{'\\'})
	unescape := func(text []byte) []byte {
		if bytes.IndexByte(text, '\\') < 0 {
			return text
		}
		left -= bytes.Count(text, []byte{'\\'})
		start := len(d.unescaped)
		d.unescaped = appendUnescaped(d.unescaped, text)
		return d.unescaped[start:len(d.unescaped):len(d.unescaped)]
	}
	for i := 0; left > 0 && i < len(d.frame.Headers); i++ {
		h := &d.frame.Headers[i]
		h.Name, h.Value = unescape(h.Name), unescape(h.Value)
	}
}

func (d *Decoder) nextBody(data []byte) (*Frame, []byte, error) {
	f := &d.frame
	end := -1
	if f.Length < 0 {
		end = bytes.IndexByte(data, 0)
	} else if left := f.Length - d.bodyBytes; left < int64(len(data)) {
		end = int(left)
		if data[end] != 0 {
			return nil, nil, fmt.Errorf("%w: no NUL follows the %d bytes that content-length declares; count bytes, not characters", ErrMalformed, f.Length)
		}
	}
	part, rest := data, []byte(nil)
	if end >= 0 {
		part, rest = data[:end:end], data[end+1:]
	}
	f.Offset, f.More = d.bodyBytes, end < 0
	d.bodyBytes += int64(len(part))
	if d.state == inBody {
		f.Offset = 0
		if f.More && d.BodyBufferBytes > 0 && max(f.Length, d.bodyBytes) > int64(d.BodyBufferBytes) {
			d.state = inParts
		}
		if len(d.body) > 0 || f.More && d.state == inBody {
			d.body = append(d.body, part...)
			part = d.body
		}
	} else if len(data) == 0 {
		return nil, nil, nil
	}
	if !f.More {
		d.state = betweenFrames
	} else if d.state == inBody {
		return nil, nil, nil
	}
	f.Body = part
	return f, rest, nil
}
