package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/wagglemq/waggle/engine/frame"
	"github.com/wagglemq/waggle/engine/rpc"
	"github.com/wagglemq/waggle/internal/testkit"
)

// pair is two engines, a and b, whose links a test can watch and hold. It is also
// their cluster, with a catalog in which a owns the queue "work" from level 2 on.
type pair struct {
	*testing.T
	a, b  *rig
	level int

	mu       sync.Mutex
	toA, toB *testLink
	said     []string
}

const shardA, shardB = 7, 8

// withPair runs a test on two linked engines.
func withPair(t *testing.T, level int, test func(p *pair)) {
	synctest.Test(t, func(t *testing.T) {
		p := &pair{T: t, level: level}
		p.a, p.b = newRigOn(t, shardA, Options{Node: "a", Cluster: p}), newRigOn(t, shardB, Options{Node: "b", Cluster: p})
		p.link()
		t.Cleanup(p.unlink)
		p.expectFrames("a: CaughtUp", "b: CaughtUp")
		test(p)
	})
}

func (p *pair) Leased() bool                     { return true }
func (p *pair) Leading() bool                    { return true }
func (p *pair) Level() int                       { return p.level }
func (p *pair) Shards() map[uint64]string        { return map[uint64]string{shardA: "a", shardB: "b"} }
func (p *pair) Records(string) map[string][]byte { return nil }

func (p *pair) Record(section, name string) []byte {
	if section == sectionQueues && name == "work" && p.level >= LevelOwners {
		return rpc.Encode(catalogEntry{Owner: shardA})
	}
	return nil
}

var errFixedCatalog = Errorf(Unavailable, "the test's catalog never changes")

func (p *pair) Swap(context.Context, string, []RecordSwap) error { return errFixedCatalog }

func (p *pair) Update(context.Context, string, string, bool, func([]byte) ([]byte, error)) error {
	return errFixedCatalog
}

// testLink notes each frame in its pair's transcript as it is sent.
type testLink struct {
	pair *pair
	from string
	// frames is large enough for any test.
	frames chan []byte
	// open lets frames through while it has an element.
	open, ended chan struct{}
}

func (l *testLink) Alive() bool { return true }

func (l *testLink) Send(data []byte) {
	switch f := testkit.Must(frame.Decode(data)).(type) {
	case frame.Call, frame.Reply:
	case frame.Deliver:
		l.note(f, len(f.Messages))
	case frame.Push:
		l.note(f, len(f.Messages))
	case frame.Credit:
		l.note(f, f.Messages)
	default:
		l.note(f)
	}
	l.frames <- data
}

func (l *testLink) note(f frame.Frame, details ...any) {
	l.pair.mu.Lock()
	defer l.pair.mu.Unlock()
	kind := strings.TrimPrefix(fmt.Sprintf("%T", f), "frame.")
	l.pair.said = append(l.pair.said, strings.TrimSpace(fmt.Sprintf("%s: %s %s", l.from, kind, fmt.Sprint(details...))))
}

func (l *testLink) deliver(to *PeerSession) {
	for {
		select {
		case data := <-l.frames:
			select {
			case <-l.open:
				l.open <- struct{}{}
				to.Receive(data)
			case <-l.ended:
				return
			}
		case <-l.ended:
			return
		}
	}
}

// hold keeps frames back until release is called.
func (l *testLink) hold() (release func()) {
	<-l.open
	return func() { l.open <- struct{}{} }
}

func (p *pair) link() {
	newLink := func(from string) *testLink {
		l := &testLink{pair: p, from: from, frames: make(chan []byte, 1<<12), open: make(chan struct{}, 1), ended: make(chan struct{})}
		l.open <- struct{}{}
		return l
	}
	p.toA, p.toB = newLink("b"), newLink("a")
	atA, atB := p.a.Attach(shardB, "b", p.toB), p.b.Attach(shardA, "a", p.toA)
	go p.toA.deliver(atA)
	go p.toB.deliver(atB)
}

func (p *pair) unlink() {
	close(p.toA.ended)
	close(p.toB.ended)
}

// failOver cuts one engine's power, and links its successor. Frames that were on their way are lost.
func (p *pair) failOver(r *rig) {
	p.unlink()
	r.restart(true)
	p.transcript()
	p.link()
}

// transcript returns what was said since the last call, once both engines are idle.
func (p *pair) transcript() (said []string) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	said, p.said = p.said, nil
	return said
}

// disregard waits until both engines are idle, and then removes one optional frame from the transcript if it was sent.
func (p *pair) disregard(optional string) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	if at := slices.Index(p.said, optional); at >= 0 {
		p.said = slices.Delete(p.said, at, at+1)
	}
}

// expectFrames compares what each side has said, in its order. The order between the sides is left to the scheduler.
func (p *pair) expectFrames(want ...string) {
	p.Helper()
	got, bySide := p.transcript(), func(x, y string) int { return int(x[0]) - int(y[0]) }
	slices.SortStableFunc(got, bySide)
	slices.SortStableFunc(want, bySide)
	if !slices.Equal(got, want) {
		p.Fatalf("the frames were %q, want %q", got, want)
	}
}

func (p *pair) expectDepth(r *rig, want int64) {
	p.Helper()
	synctest.Wait()
	if queues := r.LocalQueues(); len(queues) != 1 || queues[0].Depth != want {
		p.Fatalf("%s has %+v, want a depth of %d", r.node, queues, want)
	}
}
