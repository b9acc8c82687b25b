package filecopy

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
)

// fullServer returns a server that has all the copies that it works on at once, and their peers.
func fullServer(t *testing.T, stall time.Duration) (r *fixture, peers []*yonder.Peer) {
	usual := stallTime
	t.Cleanup(func() { stallTime = usual })
	stallTime = stall
	r = newFixture(t, "tcp")
	ok(t, os.WriteFile(r.served+"/f", []byte("text"), 0o600))
	for range maxCopies {
		p := r.client().Peer
		_, err := call(t.Context(), p, request{Step: stepGet, Name: []byte("f")})
		ok(t, err)
		peers = append(peers, p)
	}
	return r, peers
}

func (r *fixture) awaitCopies(n int) {
	r.t.Helper()
	for end := time.Now().Add(time.Minute); len(r.underWay()) != n; time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			r.t.Fatalf("the server has %d copies, want %d", len(r.underWay()), n)
		}
	}
}

// queue starts one more copy, and returns once the server knows of it.
func (r *fixture) queue() (*Client, <-chan error) {
	c, before, done := r.client(), len(r.underWay()), make(chan error, 1)
	go func() {
		_, err := c.Get(r.t.Context(), "f", r.local)
		done <- err
	}()
	r.awaitCopies(before + 1)
	return c, done
}

func TestCopiesBeyondTheLimitWaitForTheirTurn(t *testing.T) {
	r, peers := fullServer(t, time.Hour)
	leaver, _ := r.queue()
	_, done := r.queue()
	leaver.Peer.Close()
	r.awaitCopies(maxCopies + 1)
	if regions := r.server.Node.Stats().Regions; regions != maxCopies || len(done) > 0 {
		t.Fatalf("the server has %d regions, and %d more copies are over", regions, len(done))
	}
	peers[0].Close()
	ok(t, <-done)
}

func TestStalledCopiesLetOthersInAndCanGoOn(t *testing.T) {
	r, peers := fullServer(t, time.Millisecond)
	_, err := r.client().Get(t.Context(), "f", r.local)
	ok(t, err)
	for _, step := range []request{{Step: stepPass, N: 4}, {Step: stepFinish}} {
		_, err := call(t.Context(), peers[0], step)
		ok(t, err)
	}
}

func TestADrainTurnsAwayTheCopiesThatWait(t *testing.T) {
	r, peers := fullServer(t, time.Hour)
	_, done := r.queue()
	go r.server.Drain(t.Context())
	says(t, <-done, "is stopping")
	_, err := call(t.Context(), peers[0], request{Step: stepPass, N: 4})
	ok(t, err)
}

func TestACopyWaitsForTheMemoryOfAnother(t *testing.T) {
	node := newFixture(t, "tcp").node
	gate := newAdmission()
	next := func() *ticket {
		ticket, err := gate.await(t.Context())
		ok(t, err)
		return ticket
	}
	refused := make(chan bool, 1)
	roomForOne := func() (*yonder.Region, error) {
		if node.Stats().Regions > 0 {
			refused <- true
			return nil, yonder.ErrTooLarge
		}
		return node.Alloc(1, 0)
	}
	first, second := next(), next()
	ok(t, first.allocate(t.Context(), roomForOne))
	go func() {
		<-refused
		first.end()
	}()
	ok(t, second.allocate(t.Context(), roomForOne))
	second.end()

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	alone := next()
	defer alone.end()
	if err := alone.allocate(ctx, func() (*yonder.Region, error) { return node.Alloc(1<<50, 0) }); !errors.Is(err, yonder.ErrTooLarge) {
		t.Errorf("with nobody to wait for: %v", err)
	}
}
