//go:build interop

package reliability

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wagglemq/waggle/internal/testkit"
	"github.com/wagglemq/waggle/interop/broker"
)

func wantFailure(t *testing.T, b *broker.Broker, text string) {
	t.Helper()
	if code := b.WaitExit(); code == 0 || !strings.Contains(b.Log(), text) {
		t.Errorf("the broker exited with %d, want a failure that says %q", code, text)
	}
}

func TestSecondProcessIsRefused(t *testing.T) {
	first := broker.Start(t, broker.Options{})
	wantFailure(t, broker.Launch(t, broker.Options{Args: []string{"--data", first.DataDir()}}), "in use by another Waggle")
	testkit.OK(t, connect(t, first).call(nil, "SEND", []byte("unharmed"), "destination:/queue/q"))
}

func TestDamageFoundWhileServingStopsTheBroker(t *testing.T) {
	b := broker.Start(t, broker.Options{})
	// Few at a time make small blocks. Before it reports a bad one, Pebble
	// searches it for a flipped bit, which takes long in a large block.
	for c, n := connect(t, b), 0; n < 2000; n += 10 {
		testkit.OK(t, numbered{n, n + 10, to("destination:/queue/q")}.send(c))
	}
	b.Kill()
	b.Restart() // which turns the log into a table
	b.Stop()
	tables, _ := filepath.Glob(filepath.Join(b.DataDir(), "db", "*.sst"))
	for _, table := range tables {
		data, err := os.ReadFile(table)
		if testkit.OK(t, err); len(data) > 200<<10 {
			data[len(data)/2] ^= 1
			testkit.OK(t, os.WriteFile(table, data, 0o600))
		}
	}
	b.Relaunch()
	eventually(t, "the broker has stopped", func() bool {
		if c, err := dialSTOMP(b.Addr, 4<<10); err == nil {
			defer c.Close()
			subscribe(c, "/queue/q", "ack:client", "prefetch-count:4000")
			for n := 0; err == nil; n++ {
				var f *stompFrame
				if f, err = c.next(); err == nil && (numberOf(f) != n || n == 1999) {
					t.Fatalf("message %d came as number %d from a damaged table", numberOf(f), n)
				}
			}
		}
		return !b.Running()
	})
	wantFailure(t, b, "is damaged")
}
