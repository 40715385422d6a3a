package stomp

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"strconv"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/stomp/frame"
)

// acknowledge handles ACK and NACK. One that names no held message is ignored:
// clients repeat them, and send them in auto mode.
func (m *machine) acknowledge(command frame.Command) error {
	h := &m.headers
	id, messageID := h.get(hID), h.get(hMessageID)
	if id == nil && messageID == nil {
		return invalid("%v names no message: send the MESSAGE's ack header as id, or its message-id", command)
	}
	outcome := engine.Accept
	if command == frame.Nack {
		if outcome = engine.Fail; !h.flag(hRequeue, true) {
			outcome = engine.Reject
		}
	}
	tx, err := m.namedTransaction()
	if err != nil || h.err != nil {
		return cmp.Or(h.err, err)
	}
	s, last := m.findHeld(id, messageID)
	if last < 0 {
		return nil
	}
	held := s.held.all()
	if m.download != nil && m.download.number == held[last].number {
		return errBlocked
	}
	first := last
	if s.mode == ackClient {
		first = 0
	}
	for i := first; i <= last; i++ {
		if held[i].settled {
			continue
		}
		if tx != nil {
			tx.settle(s, held[i], outcome)
		} else {
			m.conn.Settle(held[i].ref, outcome)
		}
		held[i].settled = true
		s.heldSettled++
		s.taken--
	}
	s.settledAny = s.settledAny || tx == nil
	s.dropSettled()
	m.subscriptions.starve(s)
	m.subscriptions.grown = m.subscriptions.grown || cap(s.held.items) > 16
	return nil
}

// findHeld takes either kind of id in either header, as clients mix them up.
// An ack id that is settled already does not fall back on the message-id, which
// could name the message's next delivery.
func (m *machine) findHeld(id, messageID []byte) (*subscription, int) {
	if s, i, ok := m.findAckID(id); ok {
		return s, i
	}
	for _, text := range [...][]byte{messageID, id} {
		if s, i := m.findMessageID(text); i >= 0 {
			return s, i
		}
	}
	s, i, _ := m.findAckID(messageID)
	return s, i
}

// An ack id is "a", the subscription's serial, "." and the delivery's number.
func appendAckID(dst []byte, s *subscription, number uint64) []byte {
	return strconv.AppendUint(append(strconv.AppendUint(append(dst, 'a'), s.serial, 10), '.'), number, 10)
}

func (m *machine) findAckID(text []byte) (s *subscription, place int, isAckID bool) {
	dot := bytes.IndexByte(text, '.')
	if dot < 0 || text[0] != 'a' {
		return nil, -1, false
	}
	serial, serialOK := frame.ParseInt(text[1:dot])
	number, numberOK := frame.ParseInt(text[dot+1:])
	if !serialOK || !numberOK {
		return nil, -1, false
	}
	if i, found := m.subscriptions.search(uint64(serial)); found {
		s = m.subscriptions.ordered[i]
		return s, s.findNumber(uint64(number)), true
	}
	return nil, -1, true
}

func (m *machine) hashID(id []byte) uint64 { return maphash.Bytes(m.idSeed, frame.Trim(id)) }

// findMessageID looks in the named subscription, or else takes the oldest match:
// a topic's message reaches several subscriptions under one id.
func (m *machine) findMessageID(id []byte) (found *subscription, place int) {
	if id == nil {
		return nil, -1
	}
	hash := m.hashID(id)
	if s := m.subscriptions.byID[string(m.headers.get(hSubscription))]; s != nil {
		return s, s.findID(hash)
	}
	place = -1
	for _, s := range m.subscriptions.ordered {
		if i := s.findID(hash); i >= 0 && (found == nil || s.held.all()[i].number < found.held.all()[place].number) {
			found, place = s, i
		}
	}
	return found, place
}
