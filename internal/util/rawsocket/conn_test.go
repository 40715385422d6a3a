package rawsocket

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/wagglemq/waggle/internal/testkit"
)

func connect(t *testing.T) (dialled, accepted net.Conn) {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	dialled, accepted = Wrap(testkit.Must(net.Dial("tcp", listener.Addr().String()))), Wrap(testkit.Must(listener.Accept()))
	t.Cleanup(func() { _, _ = dialled.Close(), accepted.Close() })
	return dialled, accepted
}

func TestMoreThanTheSocketHoldsArrivesWholeAndThenEnds(t *testing.T) {
	from, to := connect(t)
	sent := make([]byte, 32<<20)
	testkit.Must(rand.NewChaCha8([32]byte{}).Read(sent))
	written := make(chan int, 1)
	go func() {
		n, _ := from.Write(sent)
		_ = from.Close()
		written <- n
	}()
	if got := testkit.Must(io.ReadAll(to)); !bytes.Equal(got, sent) || <-written != len(sent) {
		t.Errorf("%d bytes came, and differ from the %d that were sent", len(got), len(sent))
	}
}

func TestDeadlinesAndClosingEndAWait(t *testing.T) {
	conn, _ := connect(t)
	testkit.OK(t, conn.SetDeadline(time.Now().Add(20*time.Millisecond)))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a read past its deadline gave %v", err)
	}
	testkit.OK(t, conn.SetDeadline(time.Now().Add(20*time.Millisecond)))
	unread := make([]byte, 64<<20)
	if n, err := conn.Write(unread); !errors.Is(err, os.ErrDeadlineExceeded) || n == len(unread) {
		t.Errorf("a write past its deadline gave %d, %v", n, err)
	}
	testkit.OK(t, conn.SetDeadline(time.Time{}))
	go conn.Close()
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a read of a closed connection gave %v", err)
	}
}

func TestWritingToAPeerThatHasGoneFails(t *testing.T) {
	conn, peer := connect(t)
	testkit.OK(t, peer.Close())
	if _, err := conn.Write(make([]byte, 64<<20)); err == nil {
		t.Error("the write succeeded")
	}
}

func TestAWriteAndAReadAllocateNothing(t *testing.T) {
	from, to := connect(t)
	data := make([]byte, 1)
	if allocations := testing.AllocsPerRun(100, func() {
		testkit.Must(from.Write(data))
		testkit.Must(to.Read(data))
	}); allocations > 0 {
		t.Errorf("they allocate %v times", allocations)
	}
}
