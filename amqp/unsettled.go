package amqp

import (
	"slices"
	"sort"

	"github.com/wagglemq/waggle/engine"
)

// held is a delivery that the client has not settled.
type held struct {
	number int64     // the delivery id, without wrapping
	link   *outbound // nil once settled
	ref    engine.Ref
	// tx has the delivery's outcome, and settles it at commit.
	tx          *transaction
	peerSettled bool // since it joined tx
	// rolledBack makes handing it back a failed delivery. Proton releases what it
	// rolls back, and a poison message would otherwise go round for ever.
	rolledBack bool
}

// unsettled holds a session's deliveries in order of their numbers. Settling
// leaves a hole, and add squeezes the holes out before it would grow the
// slice. So memory follows the number of live entries, however old the
// oldest, and entries move only in add and trim.
type unsettled struct {
	entries []held
	head    int // all before it are holes
	live    int
}

func (u *unsettled) add(entry held) {
	if u.live == 0 {
		u.entries, u.head = u.entries[:0], 0
	} else if len(u.entries) == cap(u.entries) && u.live <= len(u.entries)/2 {
		u.squeeze()
	}
	u.entries = append(u.entries, entry)
	u.live++
}

func (u *unsettled) squeeze() {
	u.entries, u.head = slices.DeleteFunc(u.entries, func(entry held) bool { return entry.link == nil }), 0
}

// between returns the entries, holes included, from number first to last.
func (u *unsettled) between(first, last int64) []held {
	start := u.search(first)
	if first == last && start < len(u.entries) && u.entries[start].number == first {
		return u.entries[start : start+1]
	}
	return u.entries[start:max(start, u.search(last+1))]
}

// search returns the index of the first entry from number on.
func (u *unsettled) search(number int64) int {
	n := len(u.entries)
	if n == 0 || number > u.entries[n-1].number {
		return n
	}
	// Recent numbers are consecutive, so counting back from the end finds most.
	if i := int64(n-1) - (u.entries[n-1].number - number); i >= int64(u.head) && u.entries[i].number == number {
		return int(i)
	}
	return u.head + sort.Search(n-u.head, func(i int) bool { return u.entries[u.head+i].number >= number })
}

func (u *unsettled) remove(entry *held) {
	*entry = held{number: entry.number}
	u.live--
	for u.head < len(u.entries) && u.entries[u.head].link == nil {
		u.head++
	}
}

func (u *unsettled) trim() {
	if u.live == 0 {
		*u = unsettled{}
	} else if u.live < cap(u.entries)/8 {
		u.squeeze()
		u.entries = slices.Clone(u.entries)
	}
}
