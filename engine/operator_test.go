package engine

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/wagglemq/waggle/internal/testkit"
	"github.com/wagglemq/waggle/protocol/message"
)

func TestAJobWaitsForWhatWasCountedAndNoLonger(t *testing.T) {
	for name, browse := range map[string]bool{"browsing": true, "taking": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, Options{})
				producer := r.connect()
				target := testkit.Must(producer.Target(queueNamed("jobs")))
				send := func(text string) {
					producer.Send(target, parsed((&message.Builder{Durable: true}).AppendText(nil, []byte(text))), nil)
					producer.Flush()
					synctest.Wait()
				}
				if err := r.finish(producer); err != nil {
					t.Fatal(err)
				}
				r.syncTime.Store(int64(time.Second))
				send("counted")
				job := testkit.Must(r.connect().Consume(ConsumerOptions{Address: queueNamed("jobs"), Operator: true, Browse: browse}))
				job.Allow(10, true)
				send("later")
				if got, drained, _ := job.Take(nil); drained || len(got) > 0 {
					t.Fatalf("before the disk is done: %d messages, drained %t", len(got), drained)
				}
				time.Sleep(1500 * time.Millisecond)
				got, drained, _ := job.Take(nil)
				if !drained || len(got) != 1 || textOf(&got[0]) != "counted" {
					t.Errorf("with only the first message safe: %d messages, drained %t", len(got), drained)
				}
				r.syncTime.Store(0)
				time.Sleep(time.Minute)
			})
		})
	}
}
