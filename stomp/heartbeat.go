package stomp

import (
	"fmt"
	"strings"
	"time"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/protocol"
	"github.com/wagglemq/waggle/stomp/frame"
)

const (
	minHeartBeat = 100 * time.Millisecond
	maxHeartBeat = 24 * time.Hour
	// heartBeatSlack runs from when silence is noticed. If the broker itself was
	// held up, that gives it time to read the beats that have been waiting.
	heartBeatSlack = 500 * time.Millisecond
)

// heartBeats keeps both directions. A zero interval turns one off.
type heartBeats struct {
	out, in             time.Duration
	lastSent, lastHeard time.Time
	pinged              bool
	suspectedAt         time.Time
}

// negotiate takes the client's own intervals, so it beats as it offered to.
func (b *heartBeats) negotiate(offer string) error {
	if offer == "" {
		return nil
	}
	first, second, _ := strings.Cut(offer, ",")
	can, canOK := frame.ParseInt([]byte(first))
	wants, wantsOK := frame.ParseInt([]byte(second))
	if !canOK || !wantsOK || can < 0 || wants < 0 {
		return invalid("the header heart-beat is %.60q, and must be two numbers of milliseconds, such as 10000,10000", offer)
	}
	b.in, b.out = beatInterval(can), beatInterval(wants)
	if can > maxHeartBeat.Milliseconds() {
		b.in = 0 // the client would beat later than we would wait
	}
	return nil
}

func beatInterval(millis int64) time.Duration {
	if millis == 0 {
		return 0
	}
	return max(time.Duration(min(millis, maxHeartBeat.Milliseconds()))*time.Millisecond, minHeartBeat)
}

func (b *heartBeats) String() string {
	return fmt.Sprintf("%d,%d", b.out.Milliseconds(), b.in.Milliseconds())
}

func (b *heartBeats) start(now time.Time) {
	b.lastSent = now
	b.heard(now)
}

func (b *heartBeats) heard(at time.Time) {
	b.lastHeard, b.pinged, b.suspectedAt = at, false, time.Time{}
}

// send beats at half the interval: ActiveMQ's clients allow no lateness.
func (b *heartBeats) send(out *protocol.Output, now time.Time) {
	if len(out.Bytes) == 0 && b.out > 0 && now.Sub(b.lastSent) >= b.out/2 {
		out.Bytes = append(out.Bytes, '\n')
		if out.Framed {
			endFrame(out)
		}
	}
	if len(out.Bytes) > 0 {
		b.lastSent = now
	}
}

func (b *heartBeats) deadline() (due time.Time) {
	if b.out > 0 {
		due = b.lastSent.Add(b.out / 2)
	}
	return earliest(due, b.nextCheck())
}

// nextCheck gives the steps of a silence: a ping, suspicion, and the end.
func (b *heartBeats) nextCheck() time.Time {
	switch {
	case b.in == 0:
		return time.Time{}
	case !b.pinged:
		return b.lastHeard.Add(b.in + b.in/4)
	case b.suspectedAt.IsZero():
		return b.lastHeard.Add(2 * b.in)
	}
	return b.suspectedAt.Add(heartBeatSlack)
}

// checkHeartBeats counts a WebSocket pong as a beat: a hidden browser tab stops
// its timers, but the browser still answers pings.
func (m *machine) checkHeartBeats(out *protocol.Output) {
	b := &m.beats
	if b.in == 0 {
		return
	}
	if m.paused() {
		b.heard(m.now)
	}
	if m.now.Before(b.nextCheck()) {
		return
	}
	switch alive := m.peer.Alive(); {
	case alive.After(b.lastHeard):
		b.heard(alive)
	case !b.pinged:
		b.pinged, out.Ping = true, true
	case b.suspectedAt.IsZero():
		b.suspectedAt, out.Ping = m.now, true
	default:
		m.abandon(engine.Errorf(engine.Evicted, "no heart-beat came for %v, though one was promised every %v: keep the client's network thread free, or offer a longer interval",
			m.now.Sub(b.lastHeard).Round(time.Millisecond), b.in), out)
	}
}
