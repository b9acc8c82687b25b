package verbs

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// newLoop returns a peer that is this node itself, reached through the endpoints of one port.
func (n *node) newLoop(here []endpoint) (*peer, error) {
	p, err := n.newPeer("this node", new(echo), here, access.All)
	if err != nil {
		return nil, err
	}
	p.learn(p.offer())
	p.mu.Lock()
	p.isLoop = true
	p.mu.Unlock()
	if _, err := p.dialSmall(p.ctx); err != nil {
		p.Close()
		return nil, err
	}
	p.begin()
	return p, nil
}

// An echo is the aside of a loop.
type echo struct {
	mu       sync.Mutex
	deliver  func([]byte)
	messages [][]byte // the first is being delivered
	running  sync.WaitGroup
}

func (e *echo) Start(deliver func([]byte)) { e.deliver = deliver }
func (e *echo) Fail(error)                 {}

func (e *echo) Send(parts ...[]byte) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.deliver == nil {
		return
	}
	e.messages = append(e.messages, bytes.Join(parts, nil))
	if len(e.messages) == 1 {
		e.running.Go(e.run)
	}
}

func (e *echo) run() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for ; len(e.messages) > 0 && e.deliver != nil; e.messages = e.messages[1:] {
		deliver, msg := e.deliver, e.messages[0]
		e.mu.Unlock()
		deliver(msg)
		e.mu.Lock()
	}
}

func (e *echo) Close() {
	e.mu.Lock()
	e.deliver = nil
	e.mu.Unlock()
	e.running.Wait()
}

// An errand is a batch that its caller waits for by polling.
type errand struct {
	transport.Batch
	finished atomic.Bool
	places   []int // of the operations, in the caller's own list
}

var spareErrands = sync.Pool{New: func() any {
	e := new(errand)
	e.Finished = func() { e.finished.Store(true) }
	return e
}}

// run performs an errand on a loop. A pipe that stalls is torn down, so it ends.
func (l *link) run(e *errand) {
	e.finished.Store(false)
	l.Post(&e.Batch)
	await(context.Background(), func() { l.peer.Step(1) }, e.finished.Load)
}

func (e *errand) free() {
	e.Reset()
	clear(e.Bufs)
	e.Offs, e.Data, e.Bufs, e.places = e.Offs[:0], e.Data[:0], e.Bufs[:0], e.places[:0]
	spareErrands.Put(e)
}
