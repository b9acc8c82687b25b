package job

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/errs"
)

// Each rank is connected to its successors from the start. So some rank sees any other die, and tells
// its neighbours, who tell theirs.

// lose records that a rank cannot be reached, which fails the job unless it is being left.
func (m *mesh) lose(rank int, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lost[rank] = err
	if !m.leaving.Load() {
		m.announce(m.blame(rank, err))
	}
	m.ring()
}

// blame returns whose failure it is that a rank cannot be reached.
func (m *mesh) blame(rank int, err error) *RankError {
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, yonder.ErrTooLarge) || errors.Is(err, yonder.ErrClosed) {
		return &RankError{m.rank, fmt.Errorf("it has no connection to rank %d: %v", rank, err)}
	}
	return &RankError{rank, err}
}

// fail ends the job for all, unless it has ended, and returns the first cause. It is this rank's doing unless it names another.
func (m *mesh) fail(err error) error {
	failure, ok := errors.AsType[*RankError](err)
	if !ok {
		failure = &RankError{m.rank, err}
	}
	m.mu.Lock()
	m.announce(failure)
	m.mu.Unlock()
	<-m.ended
	return m.cause
}

// noticeTime is how long a failure is kept from the program while the neighbours hear of it.
// The program may exit at once, and they would then blame this rank.
const noticeTime = time.Second

// announce ends the job with its first failure, and tells the neighbours. It is called with the lock held.
func (m *mesh) announce(failure *RankError) {
	if m.cause != nil {
		return
	}
	m.cause = failure
	n := &notice{failure.Rank, errors.Is(failure, yonder.ErrPeerLost), fmt.Sprintf("%.500s", failure.Err)}
	neighbours := slices.Collect(maps.Keys(m.links))
	for _, rank := range m.successors() {
		if _, known := m.cards[rank]; known && m.links[rank] == nil {
			neighbours = append(neighbours, rank)
		}
	}
	m.running.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), noticeTime)
		defer cancel()
		var telling, doubtful sync.WaitGroup
		for _, rank := range neighbours {
			group := &telling
			if rank == n.Rank && n.Lost { // It may be alive, and only cut off from one rank.
				group = &doubtful
			}
			group.Go(func() {
				if p, err := m.peer(ctx, rank); err == nil {
					_ = tell(ctx, p, letter{From: m.rank, Failed: n})
				}
			})
		}
		telling.Wait()
		close(m.ended)
		doubtful.Wait()
	})
}

func (m *mesh) failure() error {
	select {
	case <-m.ended:
		return m.cause
	default:
		return nil
	}
}

var errLeft = fmt.Errorf("%w: this rank has left the job", yonder.ErrClosed)

// close closes the node too.
func (m *mesh) close() {
	m.mu.Lock()
	if m.cause == nil {
		m.cause = errLeft
		close(m.ended)
	}
	m.mu.Unlock()
	<-m.ended
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.node.Close()
	m.running.Wait()
}

var libraryName = regexp.MustCompile(`(^|[:;] )yonder: `)

// retold words err as the cause of an error that already names the library and a rank. It matches all that err does.
func retold(err error, rank int) error {
	told := err
	if failure, ok := err.(*RankError); ok && failure.Rank == rank {
		told = failure.Err
	}
	return errs.Errorf(err, "%s", libraryName.ReplaceAllString(told.Error(), "$1"))
}
