package filecopy

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder"
)

const (
	// maxCopies limits the copies that a server works on at once. The rest wait in order of arrival.
	maxCopies = 32
	// maxOpen limits the working and the stalled copies together, since a stalled copy keeps its memory.
	maxOpen = 4 * maxCopies
)

// admission limits how many copies a server has under way.
type admission struct {
	open, working chan struct{} // semaphores
	// stallTime is how long a copy may go without a step before the next one is admitted. The stalled copy can still finish.
	stallTime time.Duration
	stopping  chan struct{} // closed when the server admits no more copies

	mu       sync.Mutex
	stagings int           // how many copies hold a staging region
	freed    chan struct{} // closed and replaced when a staging region is freed
}

func newAdmission() *admission {
	return &admission{
		open: make(chan struct{}, maxOpen), working: make(chan struct{}, maxCopies), stallTime: 10 * time.Second,
		stopping: make(chan struct{}), freed: make(chan struct{}),
	}
}

// A ticket is one admitted copy's share of the limits.
type ticket struct {
	admission   *admission
	stopWorking func() // releases the working semaphore; further calls do nothing
	stalled     *time.Timer
	staging     *yonder.Region
}

func (a *admission) acquire(ctx context.Context, semaphore chan struct{}) error {
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-a.stopping:
		return errStopping
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (a *admission) await(ctx context.Context) (*ticket, error) {
	if err := a.acquire(ctx, a.open); err != nil {
		return nil, err
	}
	if err := a.acquire(ctx, a.working); err != nil {
		<-a.open
		return nil, err
	}
	stopWorking := sync.OnceFunc(func() { <-a.working })
	return &ticket{admission: a, stopWorking: stopWorking, stalled: time.AfterFunc(a.stallTime, stopWorking)}, nil
}

// allocate sets t.staging. If memory is short, it waits for as long as other copies hold some that they will free.
func (t *ticket) allocate(ctx context.Context, alloc func() (*yonder.Region, error)) error {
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

func (t *ticket) tryAllocate(alloc func() (*yonder.Region, error)) (freed <-chan struct{}, err error) {
	t.admission.mu.Lock()
	defer t.admission.mu.Unlock()
	t.staging, err = alloc()
	if err == nil {
		t.admission.stagings++
	}
	if errors.Is(err, yonder.ErrTooLarge) && t.admission.stagings > 0 {
		return t.admission.freed, err
	}
	return nil, err
}

// step records that the copy is making progress.
func (t *ticket) step() { t.stalled.Reset(t.admission.stallTime) }

func (t *ticket) end() {
	if t.staging != nil {
		t.staging.Close()
		t.admission.mu.Lock()
		t.admission.stagings--
		close(t.admission.freed)
		t.admission.freed = make(chan struct{})
		t.admission.mu.Unlock()
	}
	t.stalled.Stop()
	t.stopWorking()
	<-t.admission.open
}
