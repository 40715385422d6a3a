package frame

import (
	"fmt"

	"github.com/wagglemq/waggle/protocol/codec"
)

// The error conditions of the specification.
const (
	InternalError         codec.Symbol = "amqp:internal-error"
	NotFound              codec.Symbol = "amqp:not-found"
	UnauthorizedAccess    codec.Symbol = "amqp:unauthorized-access"
	DecodeError           codec.Symbol = "amqp:decode-error"
	ResourceLimitExceeded codec.Symbol = "amqp:resource-limit-exceeded"
	NotAllowed            codec.Symbol = "amqp:not-allowed"
	InvalidField          codec.Symbol = "amqp:invalid-field"
	NotImplemented        codec.Symbol = "amqp:not-implemented"
	ResourceLocked        codec.Symbol = "amqp:resource-locked"
	PreconditionFailed    codec.Symbol = "amqp:precondition-failed"
	ResourceDeleted       codec.Symbol = "amqp:resource-deleted"
	IllegalState          codec.Symbol = "amqp:illegal-state"
	FrameSizeTooSmall     codec.Symbol = "amqp:frame-size-too-small"

	ConnectionForced   codec.Symbol = "amqp:connection:forced"
	FramingError       codec.Symbol = "amqp:connection:framing-error"
	ConnectionRedirect codec.Symbol = "amqp:connection:redirect"

	WindowViolation  codec.Symbol = "amqp:session:window-violation"
	ErrantLink       codec.Symbol = "amqp:session:errant-link"
	HandleInUse      codec.Symbol = "amqp:session:handle-in-use"
	UnattachedHandle codec.Symbol = "amqp:session:unattached-handle"

	DetachForced          codec.Symbol = "amqp:link:detach-forced"
	TransferLimitExceeded codec.Symbol = "amqp:link:transfer-limit-exceeded"
	MessageSizeExceeded   codec.Symbol = "amqp:link:message-size-exceeded"

	UnknownTransaction  codec.Symbol = "amqp:transaction:unknown-id"
	TransactionRollback codec.Symbol = "amqp:transaction:rollback"
	TransactionTimeout  codec.Symbol = "amqp:transaction:timeout"
)

// Error says why a delivery, link, session or connection ended.
type Error struct {
	Condition   codec.Symbol
	Description string
	Info        codec.Value
}

// Errorf makes an Error with a formatted description.
func Errorf(condition codec.Symbol, format string, args ...any) *Error {
	return &Error{Condition: condition, Description: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return string(e.Condition) + ": " + e.Description }

func (e *Error) append(dst []byte) []byte {
	l := beginList(dst, CodeError)
	l.symbol(e.Condition)
	l.string(e.Description)
	l.value(e.Info)
	return l.end()
}

func readError(r *codec.Reader) *Error {
	if r.Null() {
		return nil
	}
	if code := readCode(r); code != CodeError {
		r.Fail(fmt.Errorf("%w: expected an error, found %s", codec.ErrType, code))
		return nil
	}
	outer := r.EnterList()
	require(r, "an error's condition")
	e := &Error{Condition: codec.Symbol(r.Text()), Description: string(r.Str()), Info: readMap(r, "info")}
	r.Leave(outer)
	return e
}
