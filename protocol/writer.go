package protocol

import (
	"sync"
	"sync/atomic"
	"time"
)

// produce fills d.out, and reports whether it must be written or is the last.
// The caller owns the writer's role.
func (d *driver) produce() bool {
	d.mu.Lock()
	d.role.Store(roleTaken)
	d.buffer = d.server.writeBuffers.get(large)
	d.out = Output{
		Bytes: d.buffer.bytes[:0], Ends: d.buffer.ends[:0], Limit: len(d.buffer.bytes),
		Framed: d.framer != nil, Stalled: d.writeFailed,
	}
	now := time.Now()
	d.ask(&d.out, now)
	d.last = len(d.out.Bytes) == 0 && (d.status.Done || d.dropped)
	if d.framer != nil && !d.writeFailed {
		d.arm(now, d.framer.Encode(&d.out, now, d.last))
	}
	d.writing = len(d.out.Bytes) > 0
	if d.writing {
		d.arm(now, now.Add(stallCheck))
	}
	if !d.dropped {
		d.arm(now, d.status.Deadline)
	}
	due := d.writing || d.last
	d.mu.Unlock()
	if !due {
		d.releaseOutput()
	}
	return due
}

func (d *driver) releaseOutput() {
	d.buffer.ends = d.out.Ends
	d.server.writeBuffers.put(d.buffer)
	d.buffer, d.out = nil, Output{}
}

// write sends output until there is none, and then gives the role up.
func (d *driver) write() {
	for {
		if d.buffer == nil && !d.produce() {
			if d.role.CompareAndSwap(roleTaken, roleFree) {
				return
			}
			continue
		}
		if d.last {
			d.finish()
			return
		}
		d.send()
	}
}

// send writes d.out. After a failure the machine still gets the frames that
// were received, but produces nothing more.
func (d *driver) send() {
	var err error
	if len(d.out.Bytes) > 0 {
		outgrown := int64(cap(d.out.Bytes) - cap(d.buffer.bytes))
		d.server.writeBuffers.lentBytes.Add(outgrown)
		err = d.stream.send(d.out.Bytes)
		d.server.writeBuffers.lentBytes.Add(-outgrown)
	}
	d.releaseOutput()
	if err != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.writeFailed = true
		d.linger(time.Now())
	}
}

// finish closes the machine before the socket: a client that has seen the end
// of its connection finds its messages and its client id free.
func (d *driver) finish() {
	d.mu.Lock()
	d.drop(time.Now())
	d.mu.Unlock()
	d.work.Wait()
	d.closeMachine()
	d.send()
	d.stream.closeWrite()

	d.mu.Lock()
	d.timer.Stop()
	d.mu.Unlock()
	close(d.finished)
}

func (d *driver) closeMachine() {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			d.logPanic(cause)
		}
	}()
	if d.machine != nil {
		d.machine.Close()
	}
}

// spareWriters is how many writers wait for work. Reuse keeps their grown stacks.
const spareWriters = 32

// writerPool lends goroutines to connections that have output.
type writerPool struct {
	handOver chan *driver
	spare    atomic.Int32
	running  sync.WaitGroup
}

// start never blocks: a stalled socket keeps its writer, and the next gets a new one.
func (p *writerPool) start(d *driver) {
	select {
	case p.handOver <- d:
	default:
		p.running.Add(1)
		go p.serve(d)
	}
}

func (p *writerPool) serve(d *driver) {
	defer p.running.Done()
	for d != nil {
		d.write()
		d = nil
		if p.spare.Add(1) <= spareWriters {
			d = <-p.handOver
		}
		p.spare.Add(-1)
	}
}

// stop must follow the end of every driver.
func (p *writerPool) stop() {
	close(p.handOver)
	p.running.Wait()
}
