package engine

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wagglemq/waggle/engine/api"
	"github.com/wagglemq/waggle/internal/testkit"
	"github.com/wagglemq/waggle/protocol/message"
)

// prefetcher is a consumer with the credit that real clients give.
type prefetcher struct {
	*Consumer
	held []Delivery
}

func (r *rig) prefetcher() *prefetcher {
	p := &prefetcher{Consumer: consume(r.connect(), work)}
	p.fill()
	return p
}

// fill takes what has come, and renews the credit.
func (p *prefetcher) fill() *prefetcher {
	p.Allow(1000-int64(len(p.held)), false)
	synctest.Wait()
	p.held, _, _ = p.Take(p.held)
	return p
}

func (p *prefetcher) settle(count int, outcome Outcome) {
	for _, d := range p.held[:count] {
		p.conn.Settle(d.Ref, outcome)
	}
	p.held = p.held[count:]
	p.fill()
}

func (r *rig) backlog(count int) { r.post(r.connect(), work, letters(strings.Repeat("m ", count))...) }

func (r *rig) wantWindow(least, most int64, reason api.WindowReason) {
	r.Helper()
	if c := testkit.Must(r.Queue("work")).ConsumerList[0]; c.Window < least || c.Window > most || c.WindowReason != reason {
		r.Fatalf("the window is %d (%s), want %d to %d (%s)", c.Window, c.WindowReason, least, most, reason)
	}
}

func TestASlowConsumerLeavesWorkForALaterOne(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		r.backlog(200)
		slow := r.prefetcher()
		r.wantWindow(4, 4, api.WindowNew)
		for range 50 {
			r.pass(40 * time.Millisecond)
			slow.fill().settle(1, Accept)
		}
		r.wantWindow(5, 10, api.WindowRate)
		if got := r.receive(consume(r.connect(), work), 1000); len(got) < 140 {
			t.Errorf("the later consumer found %d messages", len(got))
		}
	})
}

func TestALongJobDoesNotOpenTheWindowWide(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		r.backlog(2000)
		p := r.prefetcher()
		for range 20 {
			r.pass(100 * time.Millisecond)
			p.fill().settle(1, Accept)
		}
		r.pass(5 * time.Second)
		if len(p.fill().held) > 20 {
			t.Errorf("it took %d messages during one long job", len(p.held))
		}
	})
}

func TestAFastConsumerGetsItsWholeCreditWithinAFewRoundTrips(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		r.backlog(3000)
		fast := r.prefetcher()
		for trips := 0; len(fast.held) < 1000; trips++ {
			if trips == 8 {
				t.Fatalf("it holds %d messages after %d round trips", len(fast.held), trips)
			}
			r.pass(time.Millisecond)
			fast.settle(len(fast.held), Accept)
		}
	})
}

func TestANewConsumerGetsASmallPartOfADeepBacklogAtOnce(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		r.backlog(10 * backlogShares)
		if held := len(r.prefetcher().held); held != 10 {
			t.Errorf("the first consumer holds %d messages, want 10", held)
		}
		if held := len(r.prefetcher().held); held != firstWindow {
			t.Errorf("the second consumer holds %d messages, want %d", held, firstWindow)
		}
	})
}

func TestAConsumerThatSettlesInBatchesWaitsOnlyOnce(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		r.backlog(3000)
		batcher, start := r.prefetcher(), time.Now()
		for len(batcher.fill().held) < 500 {
			r.pass(10 * time.Millisecond)
		}
		if waited := time.Since(start); waited > 2*time.Second {
			t.Errorf("the first batch took %v", waited)
		}
		for range 4 {
			batcher.settle(500, Accept)
			if len(batcher.held) < 500 {
				t.Fatalf("it holds only %d messages after a batch", len(batcher.held))
			}
			r.pass(3 * time.Second)
		}
	})
}

func TestMessagesInATransactionLeaveTheWindow(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		r.backlog(600)
		p := r.prefetcher()
		tx := testkit.Must(p.conn.Begin())
		for n := range 500 {
			if n == len(p.held) {
				t.Fatalf("the transaction stalls at %d messages", n)
			}
			tx.Settle(p.held[n].Ref, Accept, Fail)
			p.fill()
		}
	})
}

func TestMessagesThatAConsumerKeepsDoNotCloseItsWindow(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		r.backlog(600)
		p := r.prefetcher()
		p.held = nil // it never settles these
		r.pass(300 * time.Millisecond)
		for range 100 {
			if len(p.fill().held) == 0 {
				t.Fatal("it stalls again")
			}
			r.pass(100 * time.Millisecond)
			p.settle(1, Accept)
		}
	})
}

func TestTheWindowHoldsBackNoDrainAndCanBeTurnedOff(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		r.backlog(100)
		if got := r.receive(consume(r.connect(), work), 1000); len(got) != 100 {
			t.Errorf("a drain got %d messages", len(got))
		}
	})
	scenario(t, withPolicy(func(p *Policy) { p.FairDispatch = false }), func(r *rig) {
		r.backlog(100)
		if p := r.prefetcher(); len(p.held) != 100 {
			t.Errorf("it holds %d messages", len(p.held))
		}
		r.wantWindow(0, 0, "")
	})
}

func TestANewGroupGoesToTheConsumerWithTheFewest(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		c, first := r.connect(), r.prefetcher()
		r.post(c, work, letter("a", inGroup("a")), letter("b", inGroup("b")))
		first.fill().settle(2, Accept)
		second := r.prefetcher()
		r.post(c, work, letter("c", inGroup("c")), letter("d", inGroup("d")))
		r.compareTexts(second.fill().held, "c d")
	})
}

func TestMessagesThatAClientReportsAsReadLeaveTheWindow(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		r.backlog(2000)
		p := r.prefetcher()
		for n := range 500 {
			if n == len(p.held) {
				t.Fatalf("it stalls at %d messages", n)
			}
			r.pass(40 * time.Millisecond)
			p.NoteSeen(1)
			p.fill()
		}
		p.settle(500, Accept)
		if len(p.held) > 10 {
			t.Errorf("a slow reader holds %d unread messages", len(p.held))
		}
	})
}

func TestAFastConsumerOfSingleMessagesIsRefilledInBlocks(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		r.backlog(3000)
		p, refills := r.prefetcher(), 0
		for n := range 2000 {
			r.pass(time.Millisecond)
			before := len(p.held)
			p.settle(1, Accept)
			if n < 1000 { // the window is still growing
				continue
			} else if len(p.held) >= before {
				refills++
			}
			if len(p.held) < 200 || len(p.held) > 260 {
				t.Fatalf("it holds %d messages, want 200 to 260 ms of work", len(p.held))
			}
		}
		if refills > 50 {
			t.Errorf("1,000 settlements caused %d refills", refills)
		}
	})
}

func TestANearlyFullConsumerLeavesNewMessagesToOthersAtOnce(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		producer, nearlyFull := r.connect(), r.prefetcher()
		for range 400 {
			r.post(producer, work, letters("m m")...)
			r.pass(2 * time.Millisecond)
			nearlyFull.fill().settle(1, Accept)
			nearlyFull.settle(1, Accept)
		}
		size := testkit.Must(r.Queue("work")).ConsumerList[0].Window
		other := consume(r.connect(), work)
		r.post(producer, work, letters(strings.Repeat("m ", int(size)-3), func(b *message.Builder) { b.Durable = false })...)
		if got, _, _ := nearlyFull.Take(nil); len(got) != int(size)-3 {
			t.Fatalf("it got %d messages in a window of %d", len(got), size)
		}
		other.Allow(10, false)
		for _, text := range []string{"a", "b", "c"} {
			r.post(producer, work, letter(text))
			r.expectPushed(other, text)
		}
		if c := testkit.Must(r.Queue("work")).ConsumerList[0]; c.Window != size-3 {
			t.Errorf("its window is shown as %d, want it shown as full at %d", c.Window, size-3)
		}
	})
}
