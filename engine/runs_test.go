package engine

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wagglemq/waggle/internal/testkit"
)

// The engine delivers and accepts the neighbours of one page in runs. Each message must still get its own treatment.

func TestAnExpiredMessageAmongLiveOnesIsNotDelivered(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		r.post(r.connect(), work, letter("a"), letter("expired", living(time.Second)), letter("b"))
		c := consume(r.connect(), work)
		r.changeQueue(work, func(q *queue) { q.expireAt = never }) // as when the timer has yet to fire
		r.pass(2 * time.Second)
		r.expect(c, "a b")
	})
}

// changeQueue calls change under the queue's lock.
func (r *rig) changeQueue(a Address, change func(*queue)) {
	q := testkit.Must(r.connect().Target(a)).queue
	q.mu.Lock()
	defer q.mu.Unlock()
	change(q)
}

func TestARunEndsWhereTheMarksAreNotYetSafe(t *testing.T) {
	scenario(t, withPolicy(func(p *Policy) { p.FairDispatch = false }), func(r *rig) {
		r.backlog(200)
		c := consume(r.connect(), work)
		seen := r.receive(c, 1)
		r.syncTime.Store(int64(time.Second))
		c.Allow(200, false)
		synctest.Wait()
		seen, _, _ = c.Take(seen)
		if len(seen) < 2 {
			t.Fatal("the marked messages were not delivered")
		}
		r.syncTime.Store(0)
		r.restart(true)
		r.pass(time.Second)
		for n, d := range r.receive(consume(r.connect(), work), len(seen)) {
			if d.Count == 0 {
				t.Fatalf("message %d was seen before the crash, and is not marked as redelivered", n)
			}
		}
	})
}

func TestASuspectGoesOutAloneAmongItsNeighbours(t *testing.T) {
	for _, c := range []struct {
		suspect int
		want    string
	}{{0, "a"}, {2, "a b"}} {
		scenario(t, withPolicy(func(p *Policy) { p.FairDispatch = false }), func(r *rig) {
			r.post(r.connect(), work, letters("a b c d e")...)
			r.changeQueue(work, func(q *queue) {
				for pg := range q.eachPage {
					pg.messages[c.suspect].marks |= suspectMark
				}
			})
			r.compareTexts(r.prefetcher().held, c.want)
		})
	}
}

func TestNeighboursKeepTheirOwnOutcomes(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		c := r.connect()
		r.post(c, work, letters("a b c d e f")...)
		consumer := consume(c, work)
		got := r.expect(consumer, "a b c d e f")
		for n, outcome := range []Outcome{Accept, Accept, Release, Accept, Release, Release} {
			c.Settle(got[n].Ref, outcome)
		}
		r.succeed(c)
		r.expect(consumer, "c e f")
	})
}

func TestNeighboursKeepTheirOwnTransactions(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		c := r.connect()
		r.post(c, work, letters("a b c d e")...)
		consumer := consume(c, work)
		got := r.expect(consumer, "a b c d e")
		committed, undone := testkit.Must(c.Begin()), testkit.Must(c.Begin())
		committed.Settle(got[0].Ref, Accept, Release)
		undone.Settle(got[1].Ref, Accept, Release)
		undone.Settle(got[2].Ref, Accept, Release)
		undone.Settle(got[3].Ref, Accept, Keep)
		c.Settle(got[4].Ref, Accept)
		committed.Commit()
		undone.Rollback()
		r.succeed(c)
		r.expect(consumer, "b c")
		if depth := testkit.Must(r.Queue("work")).Depth; depth != 3 {
			t.Errorf("%d messages are left, want b, c and d", depth)
		}
	})
}

func TestManySubscribersSeeRacingPublishersInOneOrder(t *testing.T) {
	const publishers, each = 4, 50
	scenario(t, Options{}, func(r *rig) {
		news := topicNamed("news")
		received := make([][]string, 2*manyQueues)
		var clients sync.WaitGroup
		for n := range received {
			woken := make(chan struct{}, 1)
			c := testkit.Must(r.Connect(ConnOptions{Wake: func() {
				select {
				case woken <- struct{}{}:
				default:
				}
			}}))
			subscriber := consume(c, news)
			subscriber.Allow(publishers*each, false)
			clients.Go(func() {
				for len(received[n]) < publishers*each {
					<-woken
					c.Pending(nil)
					got, _, _ := subscriber.Take(nil)
					for i := range got {
						received[n] = append(received[n], textOf(&got[i]))
						c.Settle(got[i].Ref, Accept)
					}
					c.Flush()
				}
			})
		}
		for p := range publishers {
			c := r.connect()
			target := testkit.Must(c.Target(news))
			clients.Go(func() {
				for n := range each {
					m := letter(fmt.Sprint(p, ".", n))
					m.Durable = n%2 == 0
					c.Send(target, m, nil)
					c.Flush()
				}
			})
		}
		clients.Wait()
		for n := range received {
			if got, want := strings.Join(received[n], " "), strings.Join(received[0], " "); got != want {
				t.Fatalf("subscriber %d got\n%s\nand the first got\n%s", n, got, want)
			}
		}
	})
}

func TestHousekeepingKeepsWhatAnUpdateOfManyQueuesHasYetToDispatch(t *testing.T) {
	withPair(t, LevelFirst, func(p *pair) {
		c := p.b.connect()
		tx := testkit.Must(c.Begin())
		enlistAndClose := func(consumer *Consumer, got []Delivery) {
			tx.Settle(got[0].Ref, Accept, Release)
			consumer.Close(Release)
		}
		for n := range manyQueues {
			local := queueNamed(fmt.Sprint("q", n))
			p.b.post(c, local, letter("m"))
			consumer := consume(c, local)
			enlistAndClose(consumer, p.b.expect(consumer, "m"))
		}
		// The last queue's message is stored on the other node, so the rollback leaves a frame for that queue's dispatch to send.
		remote := consume(c, work)
		synctest.Wait()
		p.a.post(p.a.connect(), work, letter("x"))
		remote.Allow(1, false)
		enlistAndClose(remote, p.b.expectPushed(remote, "x"))

		// The first queue's dispatch wakes a consumer, which is the moment for the housekeeping of the last.
		var due atomic.Bool
		watcher := testkit.Must(p.b.Connect(ConnOptions{Wake: func() {
			if due.Swap(false) {
				p.b.maintain(remote.queue, p.b.nowMillis())
			}
		}}))
		consume(watcher, queueNamed("q0")).Allow(1, false)
		synctest.Wait()
		watcher.Pending(nil)
		due.Store(true)
		tx.Rollback()
		p.b.pass(time.Second)
		if due.Load() {
			t.Fatal("the housekeeping did not run")
		}
		p.a.expect(consume(p.a.connect(), work), "x")
	})
}
