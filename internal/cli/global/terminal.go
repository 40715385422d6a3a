package global

import (
	"context"
	"errors"
	"os"

	"golang.org/x/term"
)

// IsTerminal reports whether a command's input or output is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// ErrInterrupted is the error of a command that a signal cut short.
var ErrInterrupted = errors.New("interrupted")

// Interruptible waits for work that cannot be cancelled, such as a read of
// standard input. After an interrupt the work is left to end with the process.
func Interruptible[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var result, nothing T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return nothing, ErrInterrupted
	}
}
