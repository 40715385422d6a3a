package stomp

import (
	"cmp"
	"slices"

	"github.com/wagglemq/waggle/engine"
)

// subscription is one SUBSCRIBE.
type subscription struct {
	id, destination string // as the client spells them
	serial          uint64 // the first half of its ack ids
	consumer        *engine.Consumer
	address         engine.Address
	name            engine.Subscription
	mode            ackMode
	browser         bool
	implicit        bool // made by a reply-to
	// Under a wildcard a MESSAGE names its real topic, after topicPrefix.
	wildcard                bool
	topicPrefix             string
	idLine, destinationLine []byte

	// taken counts the messages that use up the window: those taken from the
	// engine and not settled. credit is what the engine may still hand over.
	window, taken, credit int64
	started, closed       bool
	ready, starved        bool // it is in the list of that name

	// held is ordered by number. Settled entries stay until they reach the
	// front or outnumber the rest.
	held        fifo[heldMessage]
	heldSettled int
	settledAny  bool
}

// heldMessage is a message that the client has and must acknowledge.
type heldMessage struct {
	ref     engine.Ref
	number  uint64 // counts the connection's deliveries: the second half of its ack id
	idHash  uint64 // of its message-id, by which clients before 1.2 name it
	settled bool
}

func (s *subscription) start() {
	s.started = true
	s.grant()
}

// grant reopens the window. A browser drains its credit, to learn where the queue ends.
func (s *subscription) grant() {
	credit := max(s.window-s.taken, 0)
	if s.browser {
		credit = browseBatch
	}
	if s.started && !s.closed && credit != s.credit {
		s.credit = credit
		s.consumer.Allow(credit, s.browser)
	}
}

const browseBatch = 1000

// findNumber returns the place in held of an unsettled message, or -1.
func (s *subscription) findNumber(number uint64) int {
	held := s.held.all()
	if len(held) > 0 && held[0].number == number {
		return 0
	}
	i, found := slices.BinarySearchFunc(held, number, func(h heldMessage, n uint64) int { return cmp.Compare(h.number, n) })
	if !found || held[i].settled {
		return -1
	}
	return i
}

// findID is like findNumber. Clients acknowledge in order, so the scan is short.
func (s *subscription) findID(idHash uint64) int {
	return slices.IndexFunc(s.held.all(), func(h heldMessage) bool { return h.idHash == idHash && !h.settled })
}

func (s *subscription) dropSettled() {
	for s.held.len() > 0 && s.held.all()[0].settled {
		s.held.drop(1)
		s.heldSettled--
	}
	if s.heldSettled > s.held.len()/2 {
		kept := slices.DeleteFunc(s.held.all(), func(h heldMessage) bool { return h.settled })
		s.held.items, s.heldSettled = s.held.items[:s.held.head+len(kept)], 0
	}
}

// subscriptions are those of one connection.
type subscriptions struct {
	byID       map[string]*subscription
	ordered    []*subscription // by serial
	lastSerial uint64
	lastNumber uint64
	// ready have deliveries to take, and starved have room for more credit.
	ready   fifo[*subscription]
	starved []*subscription
	pending []*engine.Consumer
	grown   bool // some may hold spare memory
}

func (all *subscriptions) add(s *subscription) {
	if all.byID == nil {
		all.byID = map[string]*subscription{}
	}
	all.lastSerial++
	s.serial = all.lastSerial
	all.byID[s.id], all.ordered = s, append(all.ordered, s)
}

func (all *subscriptions) remove(s *subscription) {
	s.closed, s.held = true, fifo[heldMessage]{}
	delete(all.byID, s.id)
	i, _ := all.search(s.serial)
	all.ordered = slices.Delete(all.ordered, i, i+1)
}

func (all *subscriptions) search(serial uint64) (int, bool) {
	return slices.BinarySearchFunc(all.ordered, serial, func(s *subscription, n uint64) int { return cmp.Compare(s.serial, n) })
}

func (all *subscriptions) starve(s *subscription) {
	if !s.starved {
		s.starved, all.starved = true, append(all.starved, s)
	}
}

func (all *subscriptions) grantCredit() {
	for _, s := range all.starved {
		s.starved = false
		s.grant()
	}
	clear(all.starved)
	all.starved = all.starved[:0]
}

func (all *subscriptions) shrink() {
	if all.grown {
		all.grown = false
		for _, s := range all.ordered {
			s.held.shrink()
		}
	}
}
