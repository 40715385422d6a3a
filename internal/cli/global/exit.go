package global

import "fmt"

// Exit codes besides 0 and 1.
const (
	ExitMisuse  = 2
	ExitPartial = 3 // some of the work is done, and some is not
)

// ExitError is a failure with its own exit code.
type ExitError struct {
	Code int
	Err  error
}

func (e *ExitError) Error() string { return e.Err.Error() }
func (e *ExitError) Unwrap() error { return e.Err }

// Misuse is the error of a wrong command line.
func Misuse(format string, args ...any) error {
	return &ExitError{Code: ExitMisuse, Err: fmt.Errorf(format, args...)}
}

// Partial is the error of a command that did only some of its work.
func Partial(format string, args ...any) error {
	return &ExitError{Code: ExitPartial, Err: fmt.Errorf(format, args...)}
}
