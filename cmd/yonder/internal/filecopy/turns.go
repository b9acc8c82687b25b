package filecopy

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder"
)

const (
	// maxCopies limits the copies that a server works on at once. The rest wait, in the order of their coming.
	maxCopies = 32
	// maxOpen limits those together with the stalled ones, which keep their memory.
	maxOpen = 4 * maxCopies
)

// stallTime is how long a copy may go without a step before it lets the next one in. It can still go on.
var stallTime = 10 * time.Second

// turns admits copies to a server.
type turns struct {
	open, working chan struct{}

	mu       sync.Mutex
	stagings int           // how many copies have memory
	freed    chan struct{} // closed, and made anew, when one gives it back
}

func newTurns() *turns {
	return &turns{open: make(chan struct{}, maxOpen), working: make(chan struct{}, maxCopies), freed: make(chan struct{})}
}

// A turn is one copy's admission.
type turn struct {
	turns   *turns
	stepOut func() // gives up its place among the working, once
	stalled *time.Timer
	staging *yonder.Region
}

func (t *turns) await(ctx context.Context) (*turn, error) {
	select {
	case t.open <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	select {
	case t.working <- struct{}{}:
	case <-ctx.Done():
		<-t.open
		return nil, context.Cause(ctx)
	}
	stepOut := sync.OnceFunc(func() { <-t.working })
	return &turn{turns: t, stepOut: stepOut, stalled: time.AfterFunc(stallTime, stepOut)}, nil
}

// allocate sets staging. If the memory is short, it waits for as long as other copies have some to give back.
func (t *turn) allocate(ctx context.Context, alloc func() (*yonder.Region, error)) error {
	for {
		freed, err := t.tryAllocate(alloc)
		if freed == nil {
			return err
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (t *turn) tryAllocate(alloc func() (*yonder.Region, error)) (freed <-chan struct{}, err error) {
	t.turns.mu.Lock()
	defer t.turns.mu.Unlock()
	t.staging, err = alloc()
	if err == nil {
		t.turns.stagings++
	}
	if errors.Is(err, yonder.ErrTooLarge) && t.turns.stagings > 0 {
		return t.turns.freed, err
	}
	return nil, err
}

// step notes that the copy moves.
func (t *turn) step() { t.stalled.Reset(stallTime) }

func (t *turn) end() {
	if t.staging != nil {
		t.staging.Close()
		t.turns.mu.Lock()
		t.turns.stagings--
		close(t.turns.freed)
		t.turns.freed = make(chan struct{})
		t.turns.mu.Unlock()
	}
	t.stalled.Stop()
	t.stepOut()
	<-t.turns.open
}
