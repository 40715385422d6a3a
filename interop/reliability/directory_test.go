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
	testkit.OK(t, numbered{0, 2000, to("destination:/queue/q")}.send(connect(t, b)))
	b.Stop()
	b.Restart()
	// Once a table refers to the first file of the journal, a start no longer reads that.
	eventually(t, "Pebble has flushed", func() bool {
		tables, _ := filepath.Glob(filepath.Join(b.DataDir(), "db", "*.sst"))
		return len(tables) > 1
	})
	b.Stop()
	path := filepath.Join(b.DataDir(), "db", "000001.journal")
	data := testkit.Must(os.ReadFile(path))
	for at := len(data) / 2; at < len(data)/2+64<<10; at++ {
		data[at] ^= 1
	}
	testkit.OK(t, os.WriteFile(path, data, 0o600))
	b.Restart()
	eventually(t, "the broker has stopped", func() bool {
		if c, err := dialSTOMP(b.Addr, 4<<10); err == nil {
			defer c.Close()
			subscribe(c, "/queue/q", "ack:client", "prefetch-count:4000")
			for n := 0; err == nil; n++ {
				var f *stompFrame
				if f, err = c.next(); err == nil && (numberOf(f) != n || n == 1999) {
					t.Fatalf("message %d came as number %d from a damaged file", numberOf(f), n)
				}
			}
		}
		return !b.Running()
	})
	wantFailure(t, b, "is damaged")
}
