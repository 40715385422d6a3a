// Package testkit holds the few helpers that tests everywhere need.
package testkit

import (
	"strings"
	"sync"
	"testing"
	"time"
)

// Must returns the value, and panics at an error.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// OK ends the test at an error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Poller returns a function that asks holds after every pause until it is true,
// and ends the test if that takes longer than patience.
func Poller(patience, pause time.Duration) func(t testing.TB, what string, holds func() bool) {
	return func(t testing.TB, what string, holds func() bool) {
		t.Helper()
		for deadline := time.Now().Add(patience); !holds(); time.Sleep(pause) {
			if time.Now().After(deadline) {
				t.Fatalf("gave up waiting: %s", what)
			}
		}
	}
}

// Log is a buffer that is read while others write to it.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
