package queue

import (
	"context"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
)

// Wait waits for everything.
func (q *Queue) Wait(ctx context.Context) error { return q.WaitFor(ctx, q.posts) }

// WaitFor waits for everything up to op, or cancels it if ctx ends first, and returns its failures.
func (q *Queue) WaitFor(ctx context.Context, op Op) error {
	op = min(op, q.posts)
	q.habit.wait()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.attended = true
	for q.advance(); !q.through(op); {
		if err := ctx.Err(); err != nil {
			q.cancel(op, err)
			break
		}
		q.await(ctx)
	}
	q.leave()
	q.shrink(minBatches)
	if !q.failures.before(op + 1) {
		if q.closed {
			return errQueueClosed
		}
		return nil
	}
	q.forget()
	q.reportedAt = q.posts
	return q.failures.report(op)
}

// await lets go of the lock until something has happened, and then advances.
func (q *Queue) await(ctx context.Context) {
	bulky := 0
	for _, f := range q.tasks {
		q.polled = append(q.polled, f.task)
		if f.bulky {
			bulky++
		}
	}
	q.setMode(unwatched)
	q.mu.Unlock()
	drive := len(q.polled) > 0 && !q.polled[0].Parallel(bulky) && !q.overdue
	q.overdue = false
	for _, t := range q.polled {
		drive = t.Enter() && drive
	}
	if !drive || !progress.Drive(q.polled, bulky > 0, func() bool { return q.alerted() || ctx.Err() != nil }) {
		q.sleep(ctx)
	}
	for _, t := range q.polled {
		t.Exit()
	}
	clear(q.polled)
	q.polled = q.polled[:0]
	q.mu.Lock()
	q.advance()
}

func (q *Queue) alerted() bool { return q.landed.Load() != nil || q.poked.Load() }

// sleep leaves the links to the workers.
func (q *Queue) sleep(ctx context.Context) {
	if q.bell == nil {
		q.bell = make(chan struct{}, 1)
	}
	q.mode.Store(asleep)
	defer q.mode.Store(unwatched)
	if q.alerted() {
		return
	}
	for _, t := range q.polled {
		t.Wake()
	}
	await(ctx, q.bell)
}

// await reports whether the bell rang before ctx ended.
func await(ctx context.Context, bell chan struct{}) bool {
	ended := ctx.Done()
	if ended == nil {
		<-bell // A select costs several times as much.
		return true
	}
	select {
	case <-bell:
		return true
	case <-ended:
		return false
	}
}
