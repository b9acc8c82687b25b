package progress

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// harvestEvery is how often a busy worker looks for sleeping tasks that have
// work. Go's own poller may not run for 10 ms while every processor is busy.
const harvestEvery = 50 * time.Microsecond

// A Pool is the workers of one node: at most one for each processor, started as tasks come.
type Pool struct {
	spin       time.Duration
	spinners   atomic.Int32 // callers that may spin on one task
	yieldAfter atomic.Int64

	mu      sync.Mutex
	workers []*worker
	manual  bool
	made    int // tasks
	stop    chan struct{}
	running sync.WaitGroup
}

// NewPool returns a pool whose waits poll for spin before they sleep.
func NewPool(spin time.Duration) *Pool { return &Pool{spin: spin, stop: make(chan struct{})} }

// NewTask gives job a worker. The job is polled only if a step can find work
// by itself, which it cannot if another goroutine has to run first.
func (p *Pool) NewTask(job Job, polled bool) *Task {
	p.mu.Lock()
	defer p.mu.Unlock()
	procs := runtime.GOMAXPROCS(0)
	p.spinners.Store(int32(max(procs/2, 1)))
	if len(p.workers) < procs && !p.manual {
		p.running.Go(p.newWorker().run)
	}
	t := &Task{job: job, number: p.made, worker: p.workers[p.made%len(p.workers)]}
	p.made++
	if polled {
		t.pace.budget = p.spin
	}
	return t
}

func (p *Pool) newWorker() *worker {
	w := &worker{pool: p, bell: make(chan struct{}, 1)}
	p.workers = append(p.workers, w)
	return w
}

// Close stops the workers. No task may be made after it.
func (p *Pool) Close() {
	close(p.stop)
	p.running.Wait()
}

// A worker steps its busy tasks in turn, so that none starves another.
type worker struct {
	pool   *Pool
	poller poller
	bell   chan struct{}

	mu    sync.Mutex
	woken []*Task
	news  atomic.Bool
}

func (w *worker) add(t *Task) {
	w.mu.Lock()
	w.woken = append(w.woken, t)
	w.news.Store(true)
	w.mu.Unlock()
	select {
	case w.bell <- struct{}{}:
	default:
	}
}

// collect adds the tasks that were woken to hot.
func (w *worker) collect(hot []*Task) []*Task {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.news.Store(false)
	for _, t := range w.woken {
		t.woken.Store(false)
		if !t.hot {
			t.hot, t.spin = true, t.Spin(false)
			hot = append(hot, t)
		}
	}
	clear(w.woken)
	w.woken = w.woken[:0]
	return hot
}

func (w *worker) run() {
	defer w.poller.close()
	var hot []*Task
	var harvestAt time.Duration
	for round := 0; ; round++ {
		if len(hot) == 0 {
			select {
			case <-w.bell:
			case <-w.pool.stop:
				return
			}
			harvestAt = now() + harvestEvery
		}
		if w.news.Load() {
			hot = w.collect(hot)
		}
		var all Status
		kept := hot[:0]
		for _, t := range hot {
			status := t.turn()
			all |= status
			if t.hot = status != Idle; t.hot {
				kept = append(kept, t)
			}
		}
		clear(hot[len(kept):])
		hot = kept
		if all&Woke != 0 {
			// They are queued behind this goroutine, and their next requests
			// can go out together if they run before the next step.
			runtime.Gosched()
		}
		if all&Streaming != 0 || round%16 == 0 {
			if t := now(); t > harvestAt {
				w.poller.harvest()
				harvestAt = t + harvestEvery
			}
		}
	}
}

// turn steps the task for its worker, and returns Idle when the worker is to let go of it.
func (t *Task) turn() Status {
	if t.attendants.Load() > 0 {
		if t.owed.Store(true); t.attendants.Load() > 0 {
			return Idle
		}
	}
	status := t.job.Step()
	switch status {
	case Idle:
		t.owed.Store(false)
	case Waiting:
		if !t.spin.Again() {
			// A caller that steps the job may change what it waits for.
			t.owed.Store(true)
			t.job.Sleep()
			return Idle
		}
	default:
		t.spin.Moved(status)
	}
	return status
}
