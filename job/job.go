// Package job gives the ranks of a parallel program one address space.
//
// It finds its launcher by itself: mpirun, srun, Cray's PALS, Flux, torchrun, a Kubernetes indexed Job, or the variables
// YONDER_RANK, YONDER_SIZE and YONDER_ROOT. Under a launcher that gives the ranks no way to meet, [Join] fails and says
// what to set. With none, a process is a job of one.
//
// A collective is called by all ranks, in the same order, and by one goroutine of each at a time. It takes steps in
// the logarithm of the job's size, and leaves [yonder.Node.Receive] alone. If a rank dies, or gives up or
// mistakes a collective, the job has failed: every collective then returns a [*RankError] that names it.
package job

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/control"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/job/internal/launch"
)

// A Job is one rank's view of the whole job. It is safe for many goroutines.
type Job struct {
	place      launch.Place
	node       *yonder.Node
	mesh       *mesh
	collecting sync.Mutex
	spaces     int // that have been allocated
}

// A RankError is the failure of a job. For a rank that has died, Err matches [yonder.ErrPeerLost].
type RankError struct {
	Rank int
	Err  error
}

func (e *RankError) Error() string { return fmt.Sprintf("rank %d: %v", e.Rank, e.Err) }

// Unwrap returns Err.
func (e *RankError) Unwrap() error { return e.Err }

// joinTime is how long Join waits if its context has no deadline.
const joinTime = 5 * time.Minute

// Join opens a node, and returns once all ranks have. They may start in any order, within five
// minutes of each other unless ctx has a deadline. Without a Listen address the node takes a free port on
// every interface. Under PMI-1 and PMIx the job gets a fresh key, unless rank 0 has been given one.
//
// A launcher may bind a rank to one CPU. So that peers are served while the program
// computes, Join then raises GOMAXPROCS to 2, unless $GOMAXPROCS is set.
func Join(ctx context.Context, c yonder.Config) (*Job, error) {
	if _, limited := ctx.Deadline(); !limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, joinTime)
		defer cancel()
	}
	l, err := launch.Find(ctx, c)
	if err != nil {
		return nil, fmt.Errorf("yonder: join a job: %w", err)
	}
	j := &Job{place: l.Place()}
	if err := j.join(ctx, l, c); err != nil {
		if j.mesh != nil {
			err = j.mesh.fail(err)
			j.mesh.close()
		}
		return nil, fmt.Errorf("yonder: join a job as rank %d of %d: %w", j.Rank(), j.Size(), retold(err, j.Rank()))
	}
	return j, nil
}

func (j *Job) join(ctx context.Context, l launch.Launcher, c yonder.Config) error {
	key, err := l.Key(ctx, c.Key == nil && os.Getenv("YONDER_KEY")+os.Getenv("YONDER_KEY_FILE") == "")
	if err != nil {
		return err
	} else if key != nil {
		c.Key = key
	}
	if j.Size() > 1 {
		c.Listen, c.MaxPeers = cmp.Or(c.Listen, ":0"), cmp.Or(c.MaxPeers, control.DefaultMaxPeers+2*j.Size())
		if runtime.GOMAXPROCS(0) == 1 && os.Getenv("GOMAXPROCS") == "" {
			runtime.GOMAXPROCS(2)
		}
	}
	if j.node, err = yonder.Open(c); err != nil {
		return err
	}
	networks := launch.OwnAddresses()
	mine := newCard(j.node.Addr(), networks)
	j.mesh = newMesh(j.node, j.Rank(), j.Size(), mine, networks)
	if j.Size() > 1 {
		// The launcher gives each rank only the few cards that it needs to gather the rest.
		text, _ := json.Marshal(mine)
		meeting, stop := context.WithCancel(ctx)
		defer stop()
		j.mesh.running.Go(func() {
			select {
			case <-j.mesh.ended: // Ranks that have been introduced already may find one dead.
				stop()
			case <-meeting.Done():
			}
		})
		cards, err := l.Introduce(meeting, text, j.mesh.successors())
		if err == nil {
			err = j.mesh.learn(j.mesh.successors(), cards)
		}
		if err == nil {
			cards, err = j.gather(ctx, "Join", text)
		}
		if err == nil {
			err = j.mesh.learn(nil, cards)
		}
		if err != nil {
			return err
		}
	}
	return l.Close(ctx)
}

// Rank returns this process's rank, from 0.
func (j *Job) Rank() int { return j.place.Rank }

// Size returns the number of ranks.
func (j *Job) Size() int { return j.place.Size }

// Launcher says how the ranks have met: "pmix", "pmi", "environment", or "none".
func (j *Job) Launcher() string { return j.place.Launcher }

// Node returns this rank's node, for queues and for [yonder.Node.Receive]. Leave closes it.
func (j *Job) Node() *yonder.Node { return j.node }

// Peer returns the connection to another rank, for messages and lookups. It dials on first use. Closing it fails the job.
func (j *Job) Peer(ctx context.Context, rank int) (p *yonder.Peer, err error) {
	if err = j.checkRank(rank); err == nil && rank == j.Rank() {
		err = errors.New("that is this rank itself")
	}
	if err == nil {
		p, err = j.mesh.peer(ctx, rank)
	}
	if err != nil {
		return nil, fmt.Errorf("yonder: connect to rank %d: %w", rank, retold(err, rank))
	}
	return p, nil
}

func (j *Job) checkRank(rank int) error {
	if rank < 0 || rank >= j.Size() {
		return errs.Errorf(yonder.ErrNotFound, "the ranks are from 0 to %d, and none is %d", j.Size()-1, rank)
	}
	return nil
}

// Done is closed when the job has failed or this rank has left it, and Err then says which.
func (j *Job) Done() <-chan struct{} { return j.mesh.ended }

// Err is nil until Done is closed. It is then a [*RankError], or matches [yonder.ErrClosed].
func (j *Job) Err() error { return j.mesh.failure() }

// Leave is a collective that closes the node, even if it fails. A rank that exits without it has died.
func (j *Job) Leave(ctx context.Context) error {
	defer j.mesh.close()
	return j.collective("Leave", func() error {
		j.mesh.leaving.Store(true)
		return j.barrier(ctx, "Leave")
	})
}
