package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/scratch"
	"github.com/yonder-rdma/yonder/internal/sys/dl"
)

// Limits on a method.
const (
	maxSamples    = 1000
	maxSampleTime = time.Minute
)

// A Method says how a workload is measured.
type Method struct {
	Samples    int           `json:"samples"`
	SampleTime time.Duration `json:"sample_ns"`
	Verify     bool          `json:"verify"`
	// Vet, if set, runs each sample, and may wait first or take it again.
	Vet func(sample func()) `json:"-"`
}

// Usual is the method of the comparison with other libraries.
var Usual = Method{Samples: 9, SampleTime: 60 * time.Millisecond}

// Check says why the method cannot be used.
func (m Method) Check() error {
	switch {
	case m.Samples < 1 || m.Samples > maxSamples:
		return fmt.Errorf("--samples %d: there are from 1 to %d samples", m.Samples, maxSamples)
	case m.SampleTime < time.Millisecond || m.SampleTime > maxSampleTime:
		return fmt.Errorf("--sample-time %v: a sample lasts from 1ms to %v", m.SampleTime, maxSampleTime)
	}
	return nil
}

// A Result is one measurement, in one direction.
type Result struct {
	Transport string `json:"transport"`
	Workload
	Direction string  `json:"direction"` // "out", or "in" for the server's operations on this process
	Unit      string  `json:"unit"`
	Median    float64 `json:"median"`
	Min       float64 `json:"min"`
	Max       float64 `json:"max"`
	// The time of a window, or of a blocking call, with one reading of the clock.
	P50  int64 `json:"p50_ns"`
	P99  int64 `json:"p99_ns"`
	P999 int64 `json:"p999_ns"`
	// Cores kept busy by the initiator's process and by the target's.
	InitiatorCPU float64     `json:"initiator_cpu"`
	TargetCPU    float64     `json:"target_cpu"`
	Allocations  float64     `json:"allocs_per_op"`
	ForeignCalls float64     `json:"foreign_calls_per_op"` // into C libraries, by the initiator's process
	Verified     bool        `json:"verified"`
	Floor                    // of a lone durable write
	Path         yonder.Path `json:"path"`
}

// A run is one workload against one region.
type run struct {
	Method
	drivers []*driver
	others  sync.WaitGroup
	batch   int // windows between two readings of the clock
	// localSync times the server's own durable writes, if the workload is one to compare with them.
	localSync func() (time.Duration, error)
}

func newRun(n *yonder.Node, r *yonder.Remote, buffer []byte, w Workload, m Method) *run {
	if m.Vet == nil {
		m.Vet = func(sample func()) { sample() }
	}
	run := &run{Method: m, batch: 1}
	for i := range w.Goroutines {
		d := &driver{Workload: w, remote: r, queue: n.NewQueue(), buffer: buffer, index: i}
		d.x = d.firstX()
		if w.Operation == FetchAdd {
			d.olds = make([]uint64, w.Depth)
		}
		run.drivers = append(run.drivers, d)
	}
	return run
}

func (r *run) ops() (n int) {
	for _, d := range r.drivers {
		n += d.ops
	}
	return n
}

// sample has every driver repeat step for the time of one sample, and returns operations a second.
func (r *run) sample(ctx context.Context, step func(*driver) error) (float64, error) {
	before, start := r.ops(), time.Now()
	for _, d := range r.drivers[1:] {
		r.others.Go(func() { r.drive(ctx, d, start, step) })
	}
	r.drive(ctx, r.drivers[0], start, step)
	r.others.Wait()
	rate := float64(r.ops()-before) / time.Since(start).Seconds()
	for _, d := range r.drivers {
		if d.err != nil {
			return 0, d.err
		}
	}
	return rate, ctx.Err()
}

func (r *run) drive(ctx context.Context, d *driver, start time.Time, step func(*driver) error) {
	for more := true; more; more = d.err == nil && ctx.Err() == nil && time.Since(start) < r.SampleTime {
		d.err = step(d)
	}
}

// measure warms up, takes the samples, and then times single windows for one sample more.
func (r *run) measure(ctx context.Context, targetCPU func() (time.Duration, error)) (res Result, err error) {
	first := r.drivers[0]
	w := first.Workload
	defer func() {
		for _, d := range r.drivers {
			d.queue.Close()
		}
	}()
	step := func(d *driver) error { return d.run(ctx, r.batch) }
	for range 2 {
		rate, err := r.sample(ctx, step)
		if err != nil {
			return res, err
		}
		r.batch = max(int(rate/2000)/(w.Depth*w.Goroutines), 1) // half a millisecond
	}

	var rate float64
	take := func() { rate, err = r.sample(ctx, step) }
	figures := make([]float64, r.Samples)
	asked := time.Now()
	theirs, err := targetCPU()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	ops, calls, start, mine := r.ops(), dl.Calls(), time.Now(), scratch.ProcessTime()
	var floors floors
	for i := 0; i < r.Samples && err == nil; i++ {
		r.Vet(take)
		figures[i] = w.figure(rate)
		if r.localSync != nil && err == nil {
			err = floors.take(ctx, first.remote, r.localSync, rate)
		}
	}
	elapsed, mine, calls := time.Since(start).Seconds(), scratch.ProcessTime()-mine, dl.Calls()-calls
	runtime.ReadMemStats(&after)
	theirsAfter, cpuErr := targetCPU()
	theirsElapsed := time.Since(asked).Seconds()
	if err = errors.Join(err, cpuErr); err != nil {
		return res, err
	}
	middle := Median(figures)
	res = Result{
		Transport: first.remote.Path().Transport, Workload: w, Direction: "out", Path: first.remote.Path(),
		Unit: w.Unit(), Median: middle, Min: figures[0], Max: figures[r.Samples-1],
		InitiatorCPU: mine.Seconds() / elapsed, TargetCPU: (theirsAfter - theirs).Seconds() / theirsElapsed,
		Allocations: float64(after.Mallocs-before.Mallocs) / float64(r.ops()-ops), ForeignCalls: float64(calls) / float64(r.ops()-ops), Verified: r.Verify,
		Floor: floors.result(),
	}
	if first.local != nil {
		res.Path = first.remote.PathWith(first.local)
	}
	if res.P50, res.P99, res.P999, err = r.percentiles(ctx); err == nil && r.Verify {
		err = verify(ctx, r.drivers)
	}
	return res, err
}

func (r *run) percentiles(ctx context.Context) (p50, p99, p999 int64, err error) {
	histograms := make([]*hdrhistogram.Histogram, len(r.drivers))
	for i := range histograms {
		histograms[i] = hdrhistogram.New(1, int64(time.Hour), 2)
	}
	_, err = r.sample(ctx, func(d *driver) error {
		start := time.Now()
		err := d.run(ctx, 1)
		_ = histograms[d.index].RecordValue(int64(time.Since(start)))
		return err
	})
	all := histograms[0]
	for _, h := range histograms[1:] {
		all.Merge(h)
	}
	return all.ValueAtQuantile(50), all.ValueAtQuantile(99), all.ValueAtQuantile(99.9), err
}

// Median sorts the figures, and is 0 for none.
func Median(figures []float64) float64 {
	slices.Sort(figures)
	if len(figures) == 0 {
		return 0
	}
	return (figures[(len(figures)-1)/2] + figures[len(figures)/2]) / 2
}
