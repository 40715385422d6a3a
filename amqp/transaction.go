package amqp

import (
	"encoding/binary"

	"github.com/wagglemq/waggle/amqp/frame"
	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/codec"
	"github.com/wagglemq/waggle/protocol/message"
)

// maxControlBytes bounds a message to the coordinator.
const maxControlBytes = 64 << 10

func coordinatorCapabilities() []codec.Symbol {
	return []codec.Symbol{"amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"}
}

// transaction is known to the whole connection, and ends with its coordinator link at the latest.
type transaction struct {
	id          [8]byte
	open        *engine.Tx // nil once discharged
	coordinator *inbound
	doomed      *frame.Error // why it lacks one of its messages
	partials    int          // its unfinished incoming deliveries
	enlisted    []enlisted
}

// enlisted is a run of outgoing deliveries that have their outcome in a
// transaction, and that the client left for us to settle.
type enlisted struct {
	session     *session
	first, last int64
	outcome     engine.Outcome
}

func (c *conn) findTransaction(id []byte) *transaction {
	if len(id) != len(transaction{}.id) {
		return nil
	}
	return c.transactions[binary.BigEndian.Uint64(id)]
}

func unknownTransaction(id []byte) *frame.Error {
	return frame.Errorf(frame.UnknownTransaction, "transaction %.32x is not open on this connection: declare one first", id)
}

// doom makes the commit fail. Transacted sends are asynchronous, so that is
// the one answer that a client is sure to read. tx may be nil.
func (tx *transaction) doom(reason *frame.Error) {
	if tx != nil && tx.doomed == nil {
		tx.doomed = reason
	}
}

func (tx *transaction) enlist(s *session, entry *held, outcome engine.Outcome) {
	entry.tx = tx
	if n := len(tx.enlisted); n > 0 {
		if run := &tx.enlisted[n-1]; run.session == s && run.outcome == outcome && run.last+1 == entry.number {
			run.last++
			return
		}
	}
	tx.enlisted = append(tx.enlisted, enlisted{session: s, first: entry.number, last: entry.number, outcome: outcome})
}

// onControl takes a declare or a discharge.
func (in *inbound) onControl(d incoming, m *message.Message) *frame.Error {
	if d.settled {
		return frame.Errorf(frame.IllegalState, "a declare or discharge must be sent unsettled, so that it can be answered")
	}
	var control frame.Control
	if err := control.Decode(bodyValue(m)); err != nil {
		return frame.Errorf(frame.DecodeError, "the coordinator takes a declare or a discharge as an amqp-value body: %v", err)
	}
	if control.Code == frame.CodeDeclare {
		return in.declare(d, control.Global)
	}
	tx := in.session.conn.findTransaction(control.TxnID)
	if tx == nil {
		return unknownTransaction(control.TxnID)
	}
	in.discharge(d, tx, control.Fail)
	return nil
}

// bodyValue returns the value in a message's first body section.
func bodyValue(m *message.Message) codec.Value {
	head, _ := message.HeadSize(m.Data)
	section, _ := codec.Split(m.Data[head:])
	_, value, _ := section.Described()
	return value
}

func (in *inbound) declare(d incoming, global bool) *frame.Error {
	c := in.session.conn
	if global {
		return frame.Errorf(frame.NotImplemented, "distributed (XA) transactions are not supported: use a local transaction, with duplicate detection to keep a database in step")
	}
	open, err := c.client.Begin()
	if err != nil {
		return c.refusal(err)
	}
	tx := &transaction{open: open, coordinator: in}
	c.lastTransaction++
	binary.BigEndian.PutUint64(tx.id[:], c.lastTransaction)
	if c.transactions == nil {
		c.transactions = map[uint64]*transaction{}
	}
	c.transactions[c.lastTransaction] = tx
	declared := func(error) { in.session.answer(&d, 1, frame.State{Code: frame.CodeDeclared, TxnID: tx.id[:]}) }
	if in.unconfirmed > 0 {
		in.afterOperations(declared) // the discharge that went ahead is answered first
	} else {
		declared(nil)
		in.topUp()
	}
	return nil
}

func (in *inbound) discharge(d incoming, tx *transaction, fail bool) {
	c := in.session.conn
	if tx.partials > 0 {
		// Section 4.4.1.
		c.rollBack(tx)
		in.fail(frame.Errorf(frame.TransactionRollback, "the transaction was discharged in the middle of one of its messages, and is rolled back"))
		return
	}
	var refusal *frame.Error
	if !fail && tx.doomed != nil {
		refusal = c.commitError(frame.TransactionRollback, tx.doomed.Description)
	}
	committing := !fail && refusal == nil
	if committing {
		c.lastOp = c.takeTransaction(tx).Commit()
	} else {
		c.rollBack(tx)
	}
	in.afterOperations(func(err error) {
		switch {
		case fatal(err):
			// It may yet be recovered as committed: only a lost connection says "in doubt".
			c.end(c.connectionError(err))
			return
		case engine.CodeOf(err) == engine.TransactionTimeout:
			refusal = c.commitError(frame.TransactionTimeout, err.Error())
		case err != nil:
			refusal = c.commitError(frame.TransactionRollback, err.Error())
		}
		tx.finishEnlisted(committing && err == nil)
		if refusal != nil {
			in.refuse(&d, refusal)
		} else {
			in.session.answer(&d, 1, frame.State{Code: frame.CodeAccepted})
		}
	})
}

// commitError says that a commit became a rollback. Qpid JMS reports the
// rollback condition as "in doubt", and every other as rolled back.
func (c *conn) commitError(condition codec.Symbol, cause string) *frame.Error {
	if c.isQpidJMS && condition == frame.TransactionRollback {
		condition = frame.PreconditionFailed
	}
	return frame.Errorf(condition, "the transaction was rolled back: %s", cause)
}

// afterOperations answers a control message after the operations so far.
func (in *inbound) afterOperations(answer func(error)) {
	c := in.session.conn
	in.unconfirmed++
	c.await(operation{op: c.lastOp, then: func(err error) {
		answer(err)
		in.unconfirmed--
		in.topUp()
	}})
}

func (c *conn) takeTransaction(tx *transaction) *engine.Tx {
	delete(c.transactions, binary.BigEndian.Uint64(tx.id[:]))
	open := tx.open
	tx.open = nil
	return open
}

func (c *conn) rollBack(tx *transaction) {
	c.takeTransaction(tx).Rollback()
	tx.finishEnlisted(false)
}

func (c *conn) rollBackAll(coordinator *inbound) {
	for _, tx := range c.transactions {
		if tx.coordinator == coordinator {
			c.rollBack(tx)
		}
	}
}

// finishEnlisted settles the enlisted deliveries after a commit. After a
// rollback the client holds them again, unless it has let go meanwhile.
func (tx *transaction) finishEnlisted(committed bool) {
	for _, run := range tx.enlisted {
		s, tell := run.session, false
		entries := s.unsettled.between(run.first, run.last)
		for i := range entries {
			switch entry := &entries[i]; {
			case entry.tx != tx:
			case committed:
				tell = tell || !entry.peerSettled
				s.drop(entry)
			case entry.peerSettled:
				s.conn.client.Settle(entry.ref, engine.Fail)
				s.drop(entry)
			default:
				entry.tx, entry.rolledBack = nil, true
			}
		}
		if tell {
			s.writeDisposition(frame.Sender, uint32(run.first), uint32(run.last-run.first+1), true, stateOf(run.outcome))
		}
	}
	tx.enlisted = nil
}
