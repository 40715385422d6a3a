package bridge

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol/message"
)

const (
	// windowBytes bounds what is in flight, beyond one message.
	windowBytes = 16 << 20
	// stopGrace is how long a pump that is told to stop waits for what is in flight.
	stopGrace = 3 * time.Second
	// strikes is how often a message, sent alone on a new link, must fail before it is blamed.
	strikes = 3
)

// parcel is a message that its source still holds.
type parcel struct {
	message message.Message
	size    int64
	// key is the same each time that the source delivers this message. It may be empty.
	key           string
	expiresMillis int64
	// defect says why it cannot be sent at all.
	defect *refusal

	ref    engine.Ref    // from this broker
	handle *amqp.Message // from a far one
}

// source gives out messages. next runs on one goroutine, the rest on another.
type source interface {
	next(context.Context) (*parcel, error)
	accept(context.Context, *parcel) error
	reject(ctx context.Context, p *parcel, reason string) error
	// leave declines a message that would go in a circle, if that loses nothing.
	leave(context.Context, *parcel) (left bool, err error)
}

// sink takes messages. Calls do not overlap, and receipts are awaited in order.
type sink interface {
	send(context.Context, *message.Message) receipt
}

// receipt waits until the message is safe at its target. A [*refusal] concerns
// the message; any other error ends the link.
type receipt func(context.Context) error

func failed(err error) receipt { return func(context.Context) error { return err } }

type refusalKind uint8

const (
	final    refusalKind = iota // this message will never be taken
	full                        // there is no room for now
	later                       // it was handed back
	doubtful                    // either the message or the link is at fault
)

type refusal struct {
	kind   refusalKind
	reason string
}

func (r *refusal) Error() string { return r.reason }

// backoff doubles a delay up to a bound, with jitter so that bridges do not retry in step.
type backoff struct{ first, longest, last time.Duration }

func (b *backoff) reset() { b.last = 0 }

func (b *backoff) wait(ctx context.Context) error {
	b.last = min(max(2*b.last, b.first), b.longest)
	timer := time.NewTimer(b.last - rand.N(b.last/4+1))
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// suspicion finds the message behind a doubtful failure. It outlives the link.
type suspicion struct {
	// alone counts the messages still to be sent one at a time.
	alone   int
	key     string
	strikes int
}

// pump forwards from a source to a sink over one link. One goroutine sends
// ahead, within the window; another awaits the receipts in order and settles.
type pump struct {
	source       source
	sink         sink
	hop          hop
	window       int
	waitWhenFull bool
	retry        backoff
	suspicion    *suspicion
	meter        *meter

	flights chan flight
	// sending is a lock, held for each send. While the confirming side resends a
	// message, it holds it throughout, so that nothing newer overtakes.
	sending chan struct{}
	landed  chan struct{}
}

type flight struct {
	*parcel
	receipt receipt
	alone   bool
}

// run returns nil after stop has ended and what was in flight has been
// confirmed, and else the error that ended the link.
func (p *pump) run(stop context.Context) error {
	p.flights, p.sending, p.landed = make(chan flight, p.window), make(chan struct{}, 1), make(chan struct{}, 1)
	defer p.meter.resetFlights()
	link, abort := context.WithCancel(context.WithoutCancel(stop))
	defer abort()
	taking, stopTaking := context.WithCancel(stop)
	defer stopTaking()

	var sendErr error
	var goroutines sync.WaitGroup
	alone := p.suspicion.alone
	goroutines.Go(func() {
		defer close(p.flights)
		defer stopTaking()
		if err := p.sendAhead(taking, link, alone); taking.Err() == nil {
			sendErr = err
		}
	})
	goroutines.Go(func() {
		<-taking.Done()
		select {
		case <-time.After(stopGrace):
			abort()
		case <-link.Done():
		}
	})
	err := p.confirm(link)
	stopTaking()
	abort()
	goroutines.Wait()
	if sendErr != nil {
		return sendErr
	}
	return err
}

func (p *pump) sendAhead(taking, link context.Context, alone int) error {
	for ; ; alone = max(alone-1, 0) {
		window := p.window
		if alone > 0 {
			window = 1
		}
		for !p.meter.hasRoom(window) {
			select {
			case <-p.landed:
			case <-taking.Done():
				return nil
			}
		}
		if taking.Err() != nil {
			return nil
		}
		next, err := p.source.next(taking)
		if err != nil {
			return err
		}
		if next.defect == nil && p.hop.loops(&next.message) {
			if left, err := p.source.leave(link, next); err != nil {
				return err
			} else if left {
				p.meter.loop()
				continue
			}
		}
		p.meter.depart(next.size)
		p.sending <- struct{}{}
		p.flights <- flight{next, p.send(link, next), alone > 0}
		<-p.sending
	}
}

func (p *pump) send(ctx context.Context, next *parcel) receipt {
	if next.defect != nil {
		return failed(next.defect)
	}
	return p.sink.send(ctx, p.hop.prepare(next, time.Now()))
}

func (p *pump) confirm(ctx context.Context) error {
	holding := false
	release := func() {
		if holding {
			holding = false
			<-p.sending
		}
	}
	defer release()
	for f := range p.flights {
		err := f.receipt(ctx)
		for p.retry.reset(); p.shouldResend(err); err = p.send(ctx, f.parcel)(ctx) {
			p.meter.block(err)
			if !holding {
				p.sending <- struct{}{}
				holding = true
			}
			if err := p.retry.wait(ctx); err != nil {
				return err
			}
		}
		if err := p.settle(ctx, f, err); err != nil {
			return err
		}
		if len(p.flights) == 0 {
			release()
		}
		signal(p.landed)
	}
	return nil
}

func (p *pump) shouldResend(err error) bool {
	refused, ok := errors.AsType[*refusal](err)
	return ok && (refused.kind == later || refused.kind == full && p.waitWhenFull)
}

func (p *pump) settle(ctx context.Context, f flight, result error) error {
	refused, _ := errors.AsType[*refusal](result)
	if result != nil && (refused == nil || refused.kind == doubtful && !p.blame(f)) {
		return result
	}
	p.suspicion.alone = max(p.suspicion.alone-1, 0)
	var err error
	if refused != nil {
		err = p.source.reject(ctx, f.parcel, refused.reason)
	} else {
		err = p.source.accept(ctx, f.parcel)
	}
	if err == nil {
		p.meter.land(f.size, result)
	}
	return err
}

// blame reports whether a doubtful failure has been shown to be the message's.
// Until then the link is made again, which fails if the fault is the link's.
func (p *pump) blame(f flight) bool {
	s := p.suspicion
	switch {
	case !f.alone:
		s.alone = len(p.flights) + 2
	case f.key == "" || f.key != s.key:
		s.key, s.strikes = f.key, 1
	default:
		s.strikes++
	}
	if f.alone && s.strikes >= strikes {
		s.key, s.strikes = "", 0
		return true
	}
	s.alone = max(s.alone, 1)
	return false
}
