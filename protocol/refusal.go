package protocol

import (
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/wagglemq/waggle/protocol/codec"
)

// refusal is why a connection never reaches an adapter.
type refusal struct {
	text     string
	limit    bool // trying again later may work
	insecure bool // TLS is missing, so no password may be asked for
}

const (
	amqpHeader = "AMQP\x00\x01\x00\x00"
	saslHeader = "AMQP\x03\x01\x00\x00"
	// maxRefusedBytes bounds what is kept of an AMQP client's handshake.
	maxRefusedBytes = 16 << 10
)

// refuser says no in the client's protocol. An AMQP client shows a reason only
// if it comes in a close frame, so the refuser first walks it through SASL,
// and looks at no credentials.
type refuser struct {
	refusal
	deadline time.Time
	received []byte
	reply    []byte
	stomp    bool
	inSASL   bool
	done     bool
}

func newRefuser(heard greeting, why refusal, now time.Time) *refuser {
	r := &refuser{refusal: why, deadline: now.Add(lingerTime), done: heard != greetingAMQP}
	switch heard {
	case greetingAMQP:
	case greetingOldAMQP:
		r.reply = []byte(amqpHeader) // every version's way to name the one supported
	case greetingTLS:
		r.reply = []byte(why.text + "\n")
	default: // a STOMP error also reads well in a terminal
		r.stomp = true
		summary := strings.Replace(why.text, ": ", "; ", 1) // the version, and so its escapes, is unknown
		r.reply = fmt.Appendf(nil, "ERROR\nmessage:%s\ncontent-type:text/plain\ncontent-length:%d\n\n%s\n\x00\n", summary, len(why.text)+1, why.text)
	}
	return r
}

func (r *refuser) Receive(data []byte, _ time.Time) {
	r.received = append(r.received, data...)
	for !r.done && len(r.received) >= len(amqpHeader) {
		size := len(amqpHeader)
		switch {
		case r.inSASL:
			declared := binary.BigEndian.Uint32(r.received)
			r.done = declared > maxRefusedBytes
			if size = int(declared); r.done || len(r.received) < size {
				return
			}
			r.inSASL = false
			r.sendFrame(saslFrame, codeSASLOutcome, uint8(0)) // ok
		case len(r.received) > maxRefusedBytes || !strings.HasPrefix(string(r.received), saslHeader):
			r.closeAMQP()
		default:
			r.inSASL = true
			mechanisms := []codec.Symbol{"ANONYMOUS", "PLAIN"}
			if r.insecure {
				mechanisms = mechanisms[:1]
			}
			r.reply = append(r.reply, saslHeader...)
			r.sendFrame(saslFrame, codeSASLMechanisms, mechanisms)
		}
		r.received = r.received[max(size, len(amqpHeader)):]
	}
}

func (r *refuser) closeAMQP() {
	condition := "amqp:not-allowed"
	if r.limit {
		condition = "amqp:resource-limit-exceeded"
	}
	// The property tells Qpid JMS to wait for the close frame's reason.
	properties := map[codec.Symbol]any{"amqp:connection-establishment-failed": true}
	r.reply = append(r.reply, amqpHeader...)
	r.sendFrame(amqpFrame, codeOpen, "waggle", nil, nil, nil, nil, nil, nil, nil, nil, properties)
	r.sendFrame(amqpFrame, codeClose, codec.Described{Descriptor: codeError, Value: []any{codec.Symbol(condition), r.text}})
	r.done = true
}

func (r *refuser) Produce(out *Output, now time.Time) {
	r.done = r.done || !now.Before(r.deadline)
	if out.Stalled || len(r.reply) == 0 {
		return
	}
	out.Bytes, r.reply = append(out.Bytes, r.reply...), nil
	if r.stomp && out.Framed {
		out.Ends = append(out.Ends, len(out.Bytes))
	}
}

func (r *refuser) Status() Status     { return Status{Deadline: r.deadline, Done: r.done} }
func (r *refuser) Shutdown(time.Time) { r.done = true }
func (r *refuser) Close()             {}

// The frame types and descriptors that a refusal needs.
const (
	amqpFrame, saslFrame = 0, 1

	codeOpen, codeClose, codeError      uint64 = 0x10, 0x18, 0x1d
	codeSASLMechanisms, codeSASLOutcome uint64 = 0x40, 0x44
)

func (r *refuser) sendFrame(frameType byte, code uint64, fields ...any) {
	body := codec.Append(nil, codec.Described{Descriptor: code, Value: fields})
	r.reply = binary.BigEndian.AppendUint32(r.reply, uint32(8+len(body)))
	r.reply = append(append(r.reply, 2, frameType, 0, 0), body...)
}
