package engine

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/wagglemq/waggle/engine/frame"
	"github.com/wagglemq/waggle/engine/record"
	"github.com/wagglemq/waggle/engine/rpc"
	"github.com/wagglemq/waggle/internal/testkit"
)

// Each test is a conversation between two engines. "a: Push 2" is a frame from a, with two messages.

func TestAConsumerFetchesWhatItIsOffered(t *testing.T) {
	withPair(t, LevelFirst, func(p *pair) {
		consumer := consume(p.b.connect(), work)
		p.expectFrames("b: Open")
		p.a.post(p.a.connect(), work, letters("x y z")...)
		p.expectFrames("a: Offer", "b: Fetch", "a: Deliver 0")
		consumer.Allow(2, false)
		p.expectFrames("b: Fetch", "a: Deliver 2")
		got := p.b.expectPushed(consumer, "x y")
		p.b.settleAll(Accept, got[0])
		p.expectFrames("b: Ack", "a: AckApplied")
		consumer.Close(Release)
		p.expectFrames("b: Requeue", "b: Close")
		p.a.expect(consume(p.a.connect(), work), "y z")
	})
}

func TestAnOwnerPushesUnderCredit(t *testing.T) {
	withPair(t, LevelOwners, func(p *pair) {
		consumer := consume(p.b.connect(), work)
		p.expectFrames("b: Open", "b: Credit 0")
		consumer.Allow(1000, false)
		p.expectFrames("b: Credit 4")
		p.a.post(p.a.connect(), work, letters("x y")...)
		p.expectFrames("a: Push 2")
		p.b.settleAll(Accept, p.b.expectPushed(consumer, "x y")...)
		p.expectFrames("b: Credit 4", "b: Ack", "a: AckApplied")
		p.expectDepth(p.a, 0)
	})
}

func TestMessagesThatOutrunAShrunkCreditGoBackInOrder(t *testing.T) {
	withPair(t, LevelOwners, func(p *pair) {
		consumer, sender := consume(p.b.connect(), work), p.a.connect()
		consumer.Allow(3, false)
		p.transcript()
		release := p.toB.hold()
		for _, m := range letters("x y z") {
			p.a.post(sender, work, m)
		}
		p.expectFrames("a: Push 1", "a: Push 1", "a: Push 1")
		consumer.Allow(1, false)
		release()
		p.b.expectPushed(consumer, "x")
		p.b.expect(consumer, "y z")
	})
}

func TestAPlainSendIsConfirmedOnceTheOwnerHasIt(t *testing.T) {
	withPair(t, LevelOwners, func(p *pair) {
		sender, release := p.b.connect(), p.toB.hold()
		op := sender.Send(testkit.Must(sender.Target(work)), letter("x"), nil)
		sender.Flush()
		p.expectFrames("b: Send", "a: Placed")
		if done, _ := sender.Progress(nil); done == op {
			t.Fatal("the send was confirmed before the answer came")
		}
		release()
		p.b.succeed(sender)
		p.expectDepth(p.a, 1)
		p.expectDepth(p.b, 0)
	})
}

func TestUnansweredSendsAreRepeatedAndStoredOnce(t *testing.T) {
	withPair(t, LevelOwners, func(p *pair) {
		sender := p.b.connect()
		p.toB.hold()
		for _, text := range []string{"stored", "lost"} {
			sender.Send(testkit.Must(sender.Target(work)), letter(text), nil)
			sender.Flush()
			synctest.Wait()
			if text == "stored" {
				p.toA.hold()
			}
		}
		p.expectFrames("b: Send", "a: Placed", "b: Send")
		p.failOver(p.a)
		p.expectFrames("a: CaughtUp", "b: Send", "b: Send", "b: CaughtUp", "a: Placed", "a: Placed")
		p.b.succeed(sender)
		p.a.expect(consume(p.a.connect(), work), "stored lost")
	})
}

func TestATransactionIsConfirmedOnceItHasBeenForwarded(t *testing.T) {
	withPair(t, LevelOwners, func(p *pair) {
		sender, release := p.b.connect(), p.toA.hold()
		tx := testkit.Must(sender.Begin())
		sender.Send(testkit.Must(sender.Target(work)), letter("x"), tx)
		op := tx.Commit()
		p.expectFrames("b: Forward")
		p.expectDepth(p.b, 1)
		if done, _ := sender.Progress(nil); done == op {
			t.Fatal("the commit was confirmed before its message had a place")
		}
		release()
		p.b.succeed(sender)
		p.expectDepth(p.a, 1)
		p.expectDepth(p.b, 0)
	})
}

func TestAStoredAcknowledgementReachesTheSourcesNextEngine(t *testing.T) {
	withPair(t, LevelOwners, func(p *pair) {
		p.a.post(p.a.connect(), work, letters("x y z")...)
		consumer := consume(p.b.connect(), work)
		got := p.b.compareTexts(p.b.receive(consumer, 2), "x y")
		p.toA.hold()
		p.b.settleAll(Accept, got[0])
		p.failOver(p.a)
		// The new engine offers z if it has read that from its disk before the credit arrives. Both orders are right.
		p.disregard("a: Offer")
		p.expectFrames("a: CaughtUp", "b: Open", "b: Unacked", "b: Ack", "b: CaughtUp", "b: Credit 0", "a: AckApplied")
		p.a.expect(consume(p.a.connect(), work), "z")
		p.expectDepth(p.a, 2)
	})
}

func TestTheMessagesOfADeadEnginesConsumerComeBackUnlessAcknowledged(t *testing.T) {
	withPair(t, LevelOwners, func(p *pair) {
		p.a.post(p.a.connect(), work, letters("x y")...)
		got := p.b.expect(consume(p.b.connect(), work), "x y")
		p.toA.hold()
		p.b.settleAll(Accept, got[0])
		p.failOver(p.b)
		p.expectFrames("a: CaughtUp", "b: Ack", "b: CaughtUp", "a: AckApplied")
		if again := p.a.expect(consume(p.a.connect(), work), "y"); again[0].Count != 1 {
			t.Errorf("the repeat has count %d", again[0].Count)
		}
	})
}

// FuzzFrames gives an engine with a proxy and a fetcher two arbitrary frames. Its invariants must hold afterwards.
func FuzzFrames(f *testing.F) {
	const firstQueue = 1<<idBits | 1
	body := record.NewSegment(work, 1, 0)
	body.Add(&record.Envelope{}, letter("x").Data)
	at := []position{{Priority: 4, Seq: 1}}
	seeds := []frame.Frame{
		frame.Open{Consumer: 9, Spec: rpc.Encode(consumerSpec{Queue: definition{Name: "work"}})},
		frame.Credit{Consumer: 1, Messages: 5, Bytes: 1000, Drain: true},
		frame.Fetch{Consumer: 1, Credit: 5},
		frame.Unacked{Consumer: 1, Queue: firstQueue, Positions: at},
		frame.Requeue{Consumer: 1, Outcome: uint8(Decline), Queue: firstQueue, Positions: at},
		frame.Ack{Number: 1, Outcome: uint8(Reject), Queue: firstQueue, Positions: at},
		frame.Close{Consumer: 1},
		frame.Push{Consumer: 1, Messages: []frame.Message{{Body: body}}},
		frame.Send{Number: 1, Durable: true, Routes: []frame.Route{{Queue: "work"}}, Body: body},
		frame.Forward{Definition: rpc.Encode(definition{Name: "work"})},
	}
	for n, seed := range seeds {
		f.Add(seed.Encode(), seeds[(n+1)%len(seeds)].Encode())
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		withPair(t, LevelOwners, func(p *pair) {
			p.a.post(p.a.connect(), work, letters("x y z")...)
			consume(p.b.connect(), work).Allow(2, false)
			consume(p.a.connect(), work)
			synctest.Wait()
			p.toA.frames <- first
			p.toA.frames <- second
			p.a.pass(3 * time.Second)
		})
	})
}
