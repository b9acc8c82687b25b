package progress

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// courtesyEvery is how long polling goes on before it gives other work a
	// chance. Go's scheduler would leave that waiting for 10 ms.
	courtesyEvery = 100 * time.Microsecond
	// Making way for slowWay means that it was for a computation, which will not give the processor back.
	slowWay  = 9 * time.Millisecond
	wayPause = time.Second
)

// A Pool is the workers of one node: one for each processor, asleep until there is work.
type Pool struct {
	spin    time.Duration
	poller  poller
	alarm   alarm
	workers atomic.Pointer[[]*worker]
	procs   atomic.Int32
	busy    atomic.Int32 // workers that are awake, and callers that drive large transfers
	queued  atomic.Int32 // of those that poll, how many wait for a processor

	// Times, as Now gives them.
	yieldAfter, wayAfter atomic.Int64

	mu      sync.Mutex
	manual  bool
	made    int // tasks
	stop    chan struct{}
	running sync.WaitGroup
}

// NewPool returns a pool whose waits poll for spin before they sleep.
func NewPool(spin time.Duration) *Pool {
	p := &Pool{spin: spin, stop: make(chan struct{})}
	p.workers.Store(new([]*worker))
	return p
}

// NewTask makes a task of job. The job is polled only if a step can find work
// by itself, which it cannot if another goroutine has to run first.
func (p *Pool) NewTask(job Job, polled bool) *Task {
	p.Resize()
	p.mu.Lock()
	defer p.mu.Unlock()
	t := &Task{job: job, number: p.made, pool: p}
	p.made++
	if polled {
		t.pace.budget = p.spin
	}
	return t
}

// Resize follows GOMAXPROCS, which Go changes with a container's CPU limit. There is at most a worker for each task.
func (p *Pool) Resize() {
	p.mu.Lock()
	defer p.mu.Unlock()
	procs := runtime.GOMAXPROCS(0)
	p.procs.Store(int32(procs))
	for len(*p.workers.Load()) < min(procs, p.made+1) && !p.manual {
		p.running.Add(1)
		go p.newWorker().run(false)
	}
}

func (p *Pool) newWorker() *worker {
	w := &worker{pool: p, bell: make(chan struct{}, 1)}
	w.detours.timer = time.AfterFunc(time.Hour, w.lookIn)
	w.detours.timer.Stop()
	p.workers.Store(new(append(*p.workers.Load(), w)))
	return w
}

// roomiest returns the first worker that has time for another task, or else the
// one that has the fewest. So no more of them poll than there is work for.
func (p *Pool) roomiest() *worker {
	workers := *p.workers.Load()
	best := workers[0]
	for _, w := range workers[:min(len(workers), int(p.procs.Load()))] {
		if load := w.load.Load(); load == 0 || int64(Now()) >= w.fullUntil.Load() {
			return w
		} else if load < best.load.Load() {
			best = w
		}
	}
	return best
}

// courtesy wakes the sleeping tasks that have work, and lets other goroutines
// run if polling has every processor. uncounted is 1 if the caller is not among the busy.
func (p *Pool) courtesy(uncounted int32, urgent bool) {
	p.poller.tryHarvest()
	if p.busy.Load()+uncounted >= p.procs.Load() || p.contended() {
		p.makeWay(urgent)
	}
}

// oneCPU reports whether a caller and a worker are threads that can only take turns.
func (p *Pool) oneCPU() bool { return runtime.NumCPU() == 1 && p.procs.Load() > 1 }

// contended reports whether a fruitless poll is keeping another from its turn, as
// when two nodes with one processor each wait for the other.
func (p *Pool) contended() bool { return p.queued.Load() > 0 }

// makeWay lets other goroutines run. If urgent, those that poll hand the processor back at once.
func (p *Pool) makeWay(urgent bool) {
	before := Now()
	if starved := &p.poller.pulse.Starved; atomic.LoadUint32(starved) != 0 {
		atomic.StoreUint32(starved, 0)
		p.wayAfter.Store(int64(before + wayPause))
	}
	if int64(before) >= p.wayAfter.Load() {
		if urgent {
			p.queued.Add(1)
			defer p.queued.Add(-1)
		}
		runtime.Gosched()
		if after := Now(); after-before > slowWay {
			p.wayAfter.Store(int64(after + min(10*(after-before), wayPause)))
		}
	}
}

// Close stops the workers. No task may be made after it.
func (p *Pool) Close() {
	close(p.stop)
	p.running.Wait()
	p.poller.close()
	p.alarm.close()
}
