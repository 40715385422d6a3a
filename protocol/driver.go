package protocol

import (
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// lingerTime is how long an ending connection may take to write its last frames.
	lingerTime = 5 * time.Second
	// drainTime is how long the client then has to close its side.
	drainTime = time.Second
	// stallCheck is how often a machine hears from a stalled write, and
	// stallFloor how often at most: its deadline may be for output, and stay in the past.
	stallCheck = time.Second
	stallFloor = 50 * time.Millisecond
)

// The states of the writer's role. Whoever moves it from roleFree owns the
// output until it moves it back. The last owner never does.
const (
	roleFree int32 = iota
	roleTaken
	roleWoken // taken, and Produce is due again
)

// driver runs one machine. Its reader is the connection's only standing
// goroutine; a writer is borrowed while there is output.
type driver struct {
	server *Server
	stream *Stream
	framer Framer // nil without WebSocket
	remote string

	role     atomic.Int32
	stopping atomic.Bool // the server is shutting down
	work     sync.WaitGroup
	finished chan struct{} // closed when the machine is closed and all is written

	// These belong to the owner of the writer's role.
	out    Output
	buffer *buffer
	last   bool // out is the end of the output

	mu          sync.Mutex
	unpaused    sync.Cond
	machine     Machine
	status      Status
	dropped     bool // the machine gets no more calls but Close
	saidGoodbye bool
	writing     bool
	writeFailed bool
	giveUpAt    time.Time
	timer       *time.Timer
	timerAt     time.Time
}

func newDriver(server *Server, stream *Stream, framer Framer) *driver {
	d := &driver{server: server, stream: stream, framer: framer, finished: make(chan struct{})}
	d.remote = stream.socket.RemoteAddr().String()
	d.unpaused.L = &d.mu
	d.role.Store(roleTaken) // until the machine exists
	return d
}

// run reads until the connection is over.
func (d *driver) run(start NewMachine, bearer string) {
	d.startMachine(start, bearer)
	d.stream.beforeRead = d.waitWhilePaused
	if d.framer != nil {
		d.framer.Decode(d.receive, d.wake)
	} else {
		for {
			data, err := d.stream.Next()
			if err != nil {
				break
			}
			d.receive(data)
		}
	}
	d.inputEnded()
	<-d.finished
	if d.framer != nil {
		d.stream.drain()
	}
}

func (d *driver) startMachine(start NewMachine, bearer string) {
	peer := Peer{
		Remote: d.remote, TLS: d.stream.tls, Bearer: bearer,
		Wake: d.wake, Go: d.goWork, Alive: func() time.Time { return time.Time{} },
	}
	if d.framer != nil {
		peer.WebSocket, peer.Alive = true, d.framer.Alive
	}
	d.mu.Lock()
	now := time.Now()
	d.call(now, func() { d.machine = start(peer, now) })
	d.mu.Unlock()
	d.offerOutput()
}

// call runs a machine's method and acts on its status. The caller holds mu.
func (d *driver) call(now time.Time, method func()) {
	if d.dropped {
		return
	}
	defer func() {
		if cause := recover(); cause != nil {
			d.logPanic(cause)
			d.drop(now)
		}
	}()
	method()
	wasPaused := d.status.Paused
	d.status = d.machine.Status()
	if d.status.Done {
		d.linger(now)
	}
	if wasPaused && (!d.status.Paused || d.status.Done) {
		d.unpaused.Signal()
	}
}

func (d *driver) logPanic(cause any) {
	d.server.log.Error("a fault in the broker ended a connection; please report it",
		"remote", d.remote, "panic", cause, "stack", string(debug.Stack()))
}

// drop ends the connection without the machine's say. The caller holds mu.
func (d *driver) drop(now time.Time) {
	d.dropped = true
	d.linger(now)
	d.unpaused.Signal()
	d.wake()
}

// linger bounds the rest of the connection's life. The caller holds mu.
func (d *driver) linger(now time.Time) {
	if d.giveUpAt.IsZero() {
		d.giveUpAt = now.Add(lingerTime)
		d.arm(now, d.giveUpAt)
	}
}

func (d *driver) receive(data []byte) {
	// With the role taken first, a wake from inside Receive starts no goroutine.
	owner := d.role.Swap(roleWoken) == roleFree
	d.mu.Lock()
	if !d.status.Done {
		now := time.Now()
		d.call(now, func() { d.machine.Receive(data, now) })
	}
	d.mu.Unlock()
	if owner {
		d.offerOutput()
	} else {
		d.wake()
	}
}

// offerOutput produces on the reader's goroutine, which owns the role, and
// borrows a writer only if there is something to do.
func (d *driver) offerOutput() {
	if d.produce() || !d.role.CompareAndSwap(roleTaken, roleFree) {
		d.server.writers.start(d)
	}
}

func (d *driver) waitWhilePaused() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.status.Paused && !d.status.Done && !d.dropped {
		d.unpaused.Wait()
	}
}

func (d *driver) inputEnded() {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	finisher, finishes := d.machine.(Finisher)
	switch {
	case d.status.Done || d.dropped:
	case finishes && !d.writeFailed:
		d.call(now, func() { finisher.InputEnded(now) })
		d.linger(now)
		d.wake()
	default:
		d.drop(now)
	}
}

func (d *driver) wake() {
	if d.role.Swap(roleWoken) == roleFree {
		d.server.writers.start(d)
	}
}

func (d *driver) goWork(work func()) {
	d.work.Go(func() {
		defer d.wake()
		defer func() {
			if cause := recover(); cause != nil {
				d.logPanic(cause)
				d.mu.Lock()
				defer d.mu.Unlock()
				d.drop(time.Now())
			}
		}()
		work()
	})
}

func (d *driver) shutdown() {
	d.stopping.Store(true)
	d.wake()
}

// abort ends the connection now, whatever is unwritten.
func (d *driver) abort() {
	d.stream.abort()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.drop(time.Now())
}

// ask calls Produce. The caller holds mu.
func (d *driver) ask(out *Output, now time.Time) {
	if !d.saidGoodbye && !d.status.Done && d.stopping.Load() {
		d.saidGoodbye = true
		d.call(now, func() { d.machine.Shutdown(now) })
		d.linger(now)
	}
	d.call(now, func() {
		complete := false
		defer func() {
			if !complete {
				out.Bytes, out.Ends = out.Bytes[:0], out.Ends[:0] // never half a frame
			}
		}()
		d.machine.Produce(out, now)
		complete = true
	})
}

// arm makes the timer fire at due or earlier. An early firing costs one idle
// Produce, which is cheaper than moving the timer for each frame. The caller holds mu.
func (d *driver) arm(now, due time.Time) {
	if due.IsZero() || !d.timerAt.IsZero() && !due.Before(d.timerAt) {
		return
	}
	d.timerAt = due
	wait := max(due.Sub(now), time.Millisecond)
	if d.timer == nil {
		d.timer = time.AfterFunc(wait, d.onTimer)
	} else {
		d.timer.Reset(wait)
	}
}

func (d *driver) onTimer() {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	d.timerAt = time.Time{}
	if !d.giveUpAt.IsZero() && !now.Before(d.giveUpAt) {
		d.stream.abort()
		d.drop(now)
		return
	}
	d.arm(now, d.giveUpAt)
	if !d.writing {
		d.wake()
		return
	}
	d.ask(&Output{Stalled: true, Framed: d.framer != nil}, now)
	wait := stallCheck
	if !d.status.Deadline.IsZero() {
		wait = min(wait, max(d.status.Deadline.Sub(now), stallFloor))
	}
	d.arm(now, now.Add(wait))
}
