package stomp

import (
	"cmp"
	"slices"

	"github.com/wagglemq/waggle/engine"
)

// transaction remembers its acknowledgements, because after ABORT those
// messages are the client's again, unacknowledged. Meanwhile they do not count
// against the window, so a transaction can be larger than the prefetch.
type transaction struct {
	*engine.Tx
	settled map[*subscription][]heldMessage
}

func (t *transaction) settle(s *subscription, held heldMessage, outcome engine.Outcome) {
	t.Settle(held.ref, outcome, engine.Keep)
	if t.settled == nil {
		t.settled = map[*subscription][]heldMessage{}
	}
	t.settled[s] = append(t.settled[s], held)
}

// namedTransaction returns nil for a frame that names none.
func (m *machine) namedTransaction() (*transaction, error) {
	name := m.headers.get(hTransaction)
	if name == nil {
		return nil, nil
	}
	if t := m.transactions[string(name)]; t != nil {
		return t, nil
	}
	return nil, invalid("no transaction %.200q is open on this connection: send BEGIN first", name)
}

var errUnnamedTransaction = invalid("BEGIN, COMMIT and ABORT need a transaction header")

func (m *machine) begin() error {
	name := string(m.headers.get(hTransaction))
	switch {
	case name == "":
		return errUnnamedTransaction
	case len(name) > engine.MaxNameLength:
		return invalid("the transaction's name is over the limit of %d bytes: use a shorter one", engine.MaxNameLength)
	case m.transactions[name] != nil:
		return invalid("the transaction %q is open already: COMMIT or ABORT it, or use another name", name)
	}
	tx, err := m.conn.Begin()
	if err != nil {
		return err
	}
	if m.transactions == nil {
		m.transactions = map[string]*transaction{}
	}
	m.transactions[name] = &transaction{Tx: tx}
	return nil
}

func (m *machine) commit() error {
	t, err := m.namedTransaction()
	if t == nil {
		return cmp.Or(err, errUnnamedTransaction)
	}
	delete(m.transactions, string(m.headers.get(hTransaction)))
	for s := range t.settled {
		s.settledAny = true
	}
	m.receiptAfter(t.Commit(), nil)
	return nil
}

func (m *machine) abort() error {
	if t, err := m.namedTransaction(); t == nil {
		return cmp.Or(err, errUnnamedTransaction)
	}
	m.rollBack(string(m.headers.get(hTransaction)))
	return nil
}

func (m *machine) rollBack(name string) {
	t := m.transactions[name]
	delete(m.transactions, name)
	t.Rollback()
	for s, restored := range t.settled {
		if s.closed {
			continue // the engine has put them back
		}
		s.taken += int64(len(restored))
		for _, held := range s.held.all() {
			if !held.settled {
				restored = append(restored, held)
			}
		}
		slices.SortFunc(restored, func(a, b heldMessage) int { return cmp.Compare(a.number, b.number) })
		s.held, s.heldSettled = fifo[heldMessage]{items: restored}, 0
		m.subscriptions.starve(s)
	}
}
