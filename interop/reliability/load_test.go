//go:build interop

package reliability

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/wagglemq/waggle/internal/testkit"
)

const bodyBytes = 1 << 10

// numbered is a stretch of 1 KiB messages whose bodies start with their numbers.
type numbered struct {
	from, to int
	// headers returns a message's destination and other headers.
	headers func(n int) []string
}

func to(headers ...string) func(int) []string { return func(int) []string { return headers } }

// send returns once all are confirmed, with at most 4,000 unconfirmed at a time.
func (m numbered) send(c *stompClient) error {
	const perReceipt, maxReceipts = 1000, 4
	body, unanswered := make([]byte, bodyBytes), 0
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	for n := m.from; n < m.to; n++ {
		binary.BigEndian.PutUint64(body, uint64(n))
		last := n == m.to-1
		if !last && (n+1)%perReceipt != 0 {
			c.write("SEND", body, m.headers(n)...)
			continue
		}
		c.write("SEND", body, append([]string{"receipt:" + strconv.Itoa(n)}, m.headers(n)...)...)
		_ = c.out.Flush()
		for unanswered++; unanswered == maxReceipts || last && unanswered > 0; unanswered-- {
			if _, err := c.read(); err != nil {
				return err
			}
		}
	}
	return nil
}

func numberOf(f *stompFrame) int {
	if len(f.body) != bodyBytes {
		return -1
	}
	return int(binary.BigEndian.Uint64(f.body))
}

func subscribe(c *stompClient, destination string, headers ...string) {
	c.write("SUBSCRIBE", nil, append([]string{"id:1", "destination:" + destination}, headers...)...)
}

func acknowledge(c *stompClient, f *stompFrame, headers ...string) {
	c.write("ACK", nil, append([]string{"id:" + string(f.header("ack"))}, headers...)...)
}

// receive demands the messages in order from a subscription with ack:client, and acknowledges them.
func receive(t *testing.T, c *stompClient, from, to int, ackHeaders ...string) {
	t.Helper()
	for n := from; n < to; n++ {
		f, err := c.read()
		if err == nil && numberOf(f) != n {
			err = fmt.Errorf("got message %d: %s", numberOf(f), f.head)
		}
		if err != nil {
			t.Fatalf("waiting for message %d: %v", n, err)
		} else if n%200 == 0 || n == to-1 {
			acknowledge(c, f, ackHeaders...)
			testkit.OK(t, c.out.Flush())
		}
	}
}

func consume(t *testing.T, c *stompClient, destination string, headers ...string) {
	t.Helper()
	subscribe(c, destination, append(headers, "ack:client", "prefetch-count:4000")...)
	testkit.OK(t, c.out.Flush())
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start).Round(100 * time.Microsecond)
}
