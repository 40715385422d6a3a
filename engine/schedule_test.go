package engine

import (
	"testing"
	"time"

	"github.com/wagglemq/waggle/internal/testkit"
)

func TestScheduledMessagesComeOnTimeAfterACrash(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		r.post(r.connect(), work, letter("late", after(time.Hour)), letter("soon", after(time.Minute)), letter("now"))
		r.restart(true)
		consumer := consume(r.connect(), work)
		r.pass(time.Minute - time.Millisecond)
		r.expect(consumer, "now")
		r.pass(time.Millisecond)
		r.expect(consumer, "soon")
		r.pass(59 * time.Minute)
		r.expect(consumer, "late")
	})
}

func TestExpiryOfAScheduledMessageBringsNoOtherForward(t *testing.T) {
	for _, transacted := range []bool{false, true} {
		scenario(t, Options{}, func(r *rig) {
			c := r.connect()
			var tx *Tx
			if transacted {
				tx = testkit.Must(c.Begin())
			}
			c.Send(testkit.Must(c.Target(work)), letter("patient", after(time.Hour)), tx)
			c.Send(testkit.Must(c.Target(work)), letter("mayfly", after(time.Hour), living(time.Second)), tx)
			if transacted {
				tx.Commit()
			}
			r.succeed(c)

			consumer := consume(c, work)
			r.pass(2 * time.Second)
			r.expect(consume(c, queueNamed("ExpiryQueue")), "mayfly")
			r.expect(consumer, "")
			r.pass(time.Hour)
			r.expect(consumer, "patient")
		})
	}
}

func operate(c *Conn, selector string, browse bool) *Consumer {
	return testkit.Must(c.Consume(ConsumerOptions{Address: work, Operator: true, Browse: browse, Selector: selector}))
}

func TestOperatorReachesScheduledMessagesAndLeavesTheRestOnTime(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		scenario(t, withPolicy(func(p *Policy) { p.Ordered = ordered }), func(r *rig) {
			c := r.connect()
			r.post(c, work, letter("keep", after(time.Hour)), letter("drop", after(time.Hour), property("bad", true)), letter("now"))
			r.expect(testkit.Must(c.Consume(ConsumerOptions{Address: work, Browse: true})), "now")
			r.expect(operate(c, "", true), "now keep drop")
			r.settleAll(Accept, r.expect(operate(c, "bad", false), "drop")...)
			r.restart(false)

			c = r.connect()
			consumer := consume(c, work)
			r.expect(consumer, "now")
			r.post(c, work, letter("next"))
			r.expect(consumer, "next")
			r.pass(time.Hour)
			r.expect(consumer, "keep")
		})
	}
}

func TestDeletingAScheduledLastValueKeepsTheCurrentOne(t *testing.T) {
	scenario(t, Options{}, func(r *rig) {
		c := r.connect()
		r.post(c, work, letter("today", valueOf("price")), letter("tomorrow", valueOf("price"), after(24*time.Hour), property("bad", true)))
		r.settleAll(Accept, r.expect(operate(c, "bad", false), "tomorrow")...)
		r.expect(consume(c, work), "today")
	})
}
