package queue

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

func TestPostsToAFrozenOwnerLeaveTheDeadlineToTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, target, _ := newQueue(newNode())
		defer q.Close()
		target.Router = Route{Link: backlog{}}
		target.Size = largeOperation
		buf := make([]byte, largeOperation)
		// The first burst leaves large batches for reuse, which must not count against the second.
		for _, burst := range []struct{ posts, size int }{{1_100_000, 8}, {25_000, largeOperation}} {
			began := time.Now()
			for range burst.posts {
				q.Transfer(target, wire.Write, 0, buf[:burst.size])
			}
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			err := q.Wait(ctx)
			cancel()
			if took := time.Since(began); took != 50*time.Millisecond+catchUp || !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%+v took %v, and gave %.200v", burst, took, err)
			}
		}
	})
}

// A slowLink finishes a batch whenever the test takes one.
type slowLink struct {
	backlog
	posted chan *transport.Batch
}

func (l slowLink) Post(b *transport.Batch) *progress.Task {
	l.posted <- b
	return nil
}

func TestAFullQueueWaitsWhileItProgressesAndOnlyOnceWhenItStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newNode()
		q, target, _ := newQueue(node)
		link := slowLink{posted: make(chan *transport.Batch, maxBytes/batchBytes)}
		target.Router = Route{Link: link}
		target.Size = largeOperation
		buf := make([]byte, largeOperation)
		post := func(n int) time.Duration {
			began := time.Now()
			for range n {
				q.Transfer(target, wire.Write, 0, buf)
			}
			return time.Since(began)
		}
		for !q.full() {
			post(1)
		}
		go func() {
			for range 10 {
				time.Sleep(node.Patience / 2)
				(<-link.posted).Finished()
			}
		}()
		if took := post(10); took != 5*node.Patience || len(q.failures.list) > 0 {
			t.Errorf("while it moved, the posts took %v and %d failed", took, len(q.failures.list))
		}
		if took := post(10); took != node.Patience || len(q.failures.list) != 10 {
			t.Errorf("while it stood, the posts took %v and %d failed", took, len(q.failures.list))
		}
		(<-link.posted).Finished()
		if took := post(1); took != 0 || len(q.failures.list) != 10 {
			t.Errorf("once it had moved again, a post took %v and %d had failed", took, len(q.failures.list))
		}
		if err := q.Close(); !errors.Is(err, errs.ErrTooLarge) {
			t.Errorf("got %.200v", err)
		}
	})
}
