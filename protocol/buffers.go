package protocol

import (
	"sync"
	"sync/atomic"
)

// bufferSizes are the size classes, smallest first.
var bufferSizes = [...]int{4 << 10, 32 << 10, OutputBatchBytes}

// buffer is lent to a connection for one read or one write.
type buffer struct {
	// bytes has the length of its class, and a quarter more capacity for the
	// frame that crosses Output.Limit.
	bytes []byte
	ends  []int
	class int
}

// bufferPool lends smaller buffers as its budget runs out, so that nobody
// waits for one and a crowd of slow sockets holds the budget plus one small
// buffer each.
type bufferPool struct {
	budgetBytes int64
	lentBytes   atomic.Int64
	classes     [len(bufferSizes)]sync.Pool
}

func (p *bufferPool) get() *buffer {
	switch lent := p.lentBytes.Load(); {
	case lent < p.budgetBytes/4:
		return p.getClass(2)
	case lent < p.budgetBytes:
		return p.getClass(1)
	}
	return p.getClass(0)
}

func (p *bufferPool) getClass(class int) *buffer {
	b, ok := p.classes[class].Get().(*buffer)
	if !ok {
		size := bufferSizes[class]
		b = &buffer{bytes: make([]byte, size, size+size/4), class: class}
	}
	p.lentBytes.Add(int64(cap(b.bytes)))
	return b
}

func (p *bufferPool) put(b *buffer) {
	p.lentBytes.Add(-int64(cap(b.bytes)))
	p.classes[b.class].Put(b)
}
