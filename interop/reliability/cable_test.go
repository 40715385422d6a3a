//go:build interop

package reliability

import (
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"

	"github.com/wagglemq/waggle/internal/testkit"
)

// cable is a TCP proxy whose connections can be cut at any byte.
type cable struct {
	net.Listener
	mu   sync.Mutex
	open map[*net.TCPConn]*net.TCPConn
}

func newCable(t *testing.T, target string) *cable {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.OK(t, err)
	c := &cable{Listener: listener, open: map[*net.TCPConn]*net.TCPConn{}}
	var pumps sync.WaitGroup
	pumps.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				near.Close()
				continue
			}
			c.mu.Lock()
			c.open[near.(*net.TCPConn)] = far.(*net.TCPConn)
			c.mu.Unlock()
			for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
				pumps.Go(func() {
					_, _ = io.Copy(ends[0], ends[1])
					c.cutIf(func(end net.Conn) bool { return end == near })
				})
			}
		}
	})
	t.Cleanup(func() {
		listener.Close()
		c.cut(1)
		pumps.Wait()
	})
	return c
}

// cut resets about the given share of the connections, dropping what is on its way.
func (c *cable) cut(share float64) { c.cutIf(func(net.Conn) bool { return rand.Float64() < share }) }

func (c *cable) cutIf(chosen func(near net.Conn) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for near, far := range c.open {
		if chosen(near) {
			for _, end := range []*net.TCPConn{near, far} {
				_ = end.SetLinger(0)
				end.Close()
			}
			delete(c.open, near)
		}
	}
}
