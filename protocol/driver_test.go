package protocol_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/wagglemq/waggle/amqp"
	"github.com/wagglemq/waggle/engine/memory"
	"github.com/wagglemq/waggle/protocol"
	"github.com/wagglemq/waggle/protocol/protocoltest"
	"github.com/wagglemq/waggle/stomp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func listenEcho(t testing.TB, a protocol.AcceptorOptions) (*protocoltest.Echo, *protocol.Server, string) {
	echo := &protocoltest.Echo{Resume: make(chan struct{})}
	server, _, address := protocoltest.Listen(t, serving(echo.New), a)
	return echo, server, address
}

func say(t testing.TB, conn net.Conn, text string) {
	t.Helper()
	if _, err := io.WriteString(conn, text); err != nil {
		t.Fatal(err)
	}
}

func expect(t testing.TB, conn net.Conn, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		t.Fatalf("got %.200q, %v; want %.200q", got[:n], err, want)
	}
}

func rest(t testing.TB, conn net.Conn) string {
	t.Helper()
	got, err := io.ReadAll(conn)
	if err != nil {
		t.Fatalf("after %.200q: %v", got, err)
	}
	return string(got)
}

func greet(t testing.TB, conn net.Conn) net.Conn {
	t.Helper()
	say(t, conn, "CONNECT\n")
	expect(t, conn, "CONNECT\n")
	return conn
}

func TestBytesFlowOverEveryKindOfConnection(t *testing.T) {
	echo := &protocoltest.Echo{}
	_, acceptor, address := protocoltest.Listen(t, serving(echo.New), protocol.AcceptorOptions{Nagle: true, KeepAlive: time.Minute})
	inProcess, err := acceptor.Dial()
	if err != nil {
		t.Fatal(err)
	}
	foreign, far := net.Pipe()
	acceptor.ServeConn(far)
	text := strings.Repeat(strings.Repeat("x", 999)+"\n", 3000)
	for _, conn := range []net.Conn{protocoltest.Dial(t, address), inProcess, foreign} {
		greet(t, conn)
		say(t, conn, text) // all of it before any is read
		expect(t, conn, text)
		conn.Close()
	}
	protocoltest.Await(t, "the machines to close", func() bool { return echo.Closed.Load() == 3 })
}

func TestLastFrameSurvivesUnreadInput(t *testing.T) {
	echo, _, address := listenEcho(t, protocol.AcceptorOptions{})
	conn := greet(t, protocoltest.Dial(t, address))
	say(t, conn, "quit\n"+strings.Repeat("ignored\n", 200_000))
	if got := rest(t, conn); got != "quit\n" || echo.Closed.Load() != 1 {
		t.Errorf("got %q with %d machines closed", got, echo.Closed.Load())
	}
}

func TestPanicEndsOnlyItsConnection(t *testing.T) {
	echo, _, address := listenEcho(t, protocol.AcceptorOptions{})
	bystander, victim := greet(t, protocoltest.Dial(t, address)), greet(t, protocoltest.Dial(t, address))
	say(t, victim, "panic\n")
	if got := rest(t, victim); got != "" || echo.Closed.Load() != 1 {
		t.Errorf("got %q with %d machines closed", got, echo.Closed.Load())
	}
	greet(t, bystander)
}

func TestDeadlineCallsProduce(t *testing.T) {
	_, _, address := listenEcho(t, protocol.AcceptorOptions{})
	conn := greet(t, protocoltest.Dial(t, address))
	for range 2 {
		say(t, conn, "later\n")
		expect(t, conn, "later\ntimer\n")
	}
}

func TestInputOutlivesAPauseAndItsClient(t *testing.T) {
	echo, _, address := listenEcho(t, protocol.AcceptorOptions{})
	conn := protocoltest.Dial(t, address)
	say(t, conn, "CONNECT\npause\n")
	expect(t, conn, "CONNECT\npause\n")
	say(t, conn, strings.Repeat("line\n", 1000))
	conn.Close()
	greet(t, protocoltest.Dial(t, address)) // a round trip, in which the lines could have been read
	if lines := echo.Lines.Load(); lines != 3 {
		t.Errorf("%d lines were read, want 3", lines)
	}
	close(echo.Resume)
	protocoltest.Await(t, "the machine to close", func() bool { return echo.Closed.Load() == 1 })
	if lines := echo.Lines.Load(); lines != 1003 {
		t.Errorf("%d lines were read, want 1003", lines)
	}
}

func TestSlowSocketsStallOnlyThemselvesWithinTheBudget(t *testing.T) {
	const slow, budget = 40, 1 << 20
	echo := &protocoltest.Echo{}
	options := serving(echo.New)
	options.Accountant = memory.New(16 * budget)
	server, _, address := protocoltest.Listen(t, options, protocol.AcceptorOptions{SendBufferBytes: 4096})
	var conns []net.Conn
	for range slow {
		conns = append(conns, protocoltest.Dial(t, address))
		say(t, conns[len(conns)-1], "CONNECT\nflood\n")
	}
	protocoltest.Await(t, "the writes to stall", func() bool { return echo.Stalls.Load() >= slow })
	if lent := server.BufferedBytes(); lent > budget+slow*5<<10 {
		t.Errorf("%d bytes are lent under a budget of %d", lent, budget)
	}
	say(t, conns[0], "still read\n")
	protocoltest.Await(t, "a stalled connection's input", func() bool { return echo.Lines.Load() == 2*slow+1 })
	greet(t, protocoltest.Dial(t, address))
}

func TestShutdownSaysGoodbyeAndCutsTheStalled(t *testing.T) {
	echo, server, address := listenEcho(t, protocol.AcceptorOptions{SendBufferBytes: 4096})
	silent, stalled, polite := protocoltest.Dial(t, address), protocoltest.Dial(t, address), greet(t, protocoltest.Dial(t, address))
	say(t, stalled, "CONNECT\nflood\n")
	protocoltest.Await(t, "a flood", func() bool { return echo.Flooded.Load() > 0 })
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- server.Shutdown(ctx) }()
	if got := rest(t, polite) + rest(t, silent); got != "goodbye\n" {
		t.Errorf("got %q", got)
	}
	cancel()
	if err := <-result; !errors.Is(err, context.Canceled) || echo.Closed.Load() != 2 {
		t.Errorf("Shutdown returned %v with %d machines closed", err, echo.Closed.Load())
	}
	if _, err := server.NewAcceptor(protocol.AcceptorOptions{}).Dial(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Dial after Shutdown: %v", err)
	}
}

func TestIdleConnectionsHoldOneGoroutineAndNoBuffer(t *testing.T) {
	const count, spareWriters = 200, 32
	_, server, address := listenEcho(t, protocol.AcceptorOptions{})
	before := runtime.NumGoroutine()
	for range count {
		greet(t, protocoltest.Dial(t, address))
	}
	protocoltest.Await(t, "the connections to go idle", func() bool {
		return server.BufferedBytes() == 0 && runtime.NumGoroutine() <= before+count+spareWriters
	})
}

func TestRoundTripAllocatesNothingInTheDriver(t *testing.T) {
	_, _, address := protocoltest.Listen(t, serving(newMirror), protocol.AcceptorOptions{})
	conn, data := greet(t, protocoltest.Dial(t, address)), make([]byte, 100)
	// Not zero: the race detector makes pools drop a quarter of what they get.
	if n := testing.AllocsPerRun(200, func() { roundTrip(t, conn, data) }); n > 2 {
		t.Errorf("%v allocations for a round trip", n)
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	_, _, address := protocoltest.Listen(b, serving(newMirror), protocol.AcceptorOptions{})
	conn, data := greet(b, protocoltest.Dial(b, address)), make([]byte, 1024)
	b.ReportAllocs()
	for b.Loop() {
		roundTrip(b, conn, data)
	}
}

func roundTrip(t testing.TB, conn net.Conn, data []byte) {
	if _, err := conn.Write(data); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadFull(conn, data); err != nil {
		t.Fatal(err)
	}
}

// mirror echoes without allocating.
type mirror struct {
	held []byte
	done bool
}

func newMirror(protocol.Peer, time.Time) protocol.Machine { return &mirror{} }

func (m *mirror) Receive(data []byte, _ time.Time) { m.held = append(m.held, data...) }
func (m *mirror) Status() protocol.Status          { return protocol.Status{Done: m.done} }
func (m *mirror) Shutdown(time.Time)               { m.done = true }
func (m *mirror) Close()                           {}
func (m *mirror) Produce(out *protocol.Output, _ time.Time) {
	if !out.Stalled {
		out.Bytes, m.held = append(out.Bytes, m.held...), m.held[:0]
	}
}

// The clock is simulated, so that the deadline cannot pass before the write has filled the pipe.
func TestPipeBehavesLikeASocket(t *testing.T) { synctest.Test(t, checkPipe) }

func checkPipe(t *testing.T) {
	a, b := protocol.Pipe()
	say(t, a, "both write")
	say(t, b, "first")
	expect(t, b, "both write")
	expect(t, a, "first")

	_ = a.SetDeadline(time.Now().Add(10 * time.Millisecond))
	n, err := a.Write(make([]byte, 2<<20))
	if n != 1<<20 || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("writing to a full pipe: %d, %v", n, err)
	}
	if _, err := a.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("reading past the deadline: %v", err)
	}
	a.Close()
	if got := rest(t, b); !bytes.Equal([]byte(got), make([]byte, n)) {
		t.Errorf("%d bytes arrived after Close, want %d", len(got), n)
	}
	if _, err := b.Write([]byte("x")); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("writing to a closed pipe: %v", err)
	}
}

// serving detects AMQP and STOMP, and gives both to one machine.
func serving(start protocol.NewMachine) protocol.Options {
	return protocoltest.Serving(start, stomp.New(stomp.Options{}), amqp.New(amqp.Options{}))
}
