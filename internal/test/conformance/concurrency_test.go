package conformance

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// concurrently calls each in n goroutines, and waits for them.
func concurrently(n int, each func(g int)) {
	var calling sync.WaitGroup
	for g := range n {
		calling.Go(func() { each(g) })
	}
	calling.Wait()
}

func TestConcurrentCallsEachGetTheirOwnBytes(t *testing.T) {
	suite{size: mib}.run(t, func(t *testing.T, p *pair) {
		concurrently(200, func(g int) {
			size := []int{0, 8, 9, 1024}[g%4]
			off := int64(g) * 2048
			for i := range 20 {
				src, dst := pattern(byte(g+i), size), make([]byte, size)
				err := errors.Join(p.r.Write(p.ctx, src, off), p.r.Read(p.ctx, dst, off))
				old, swapErr := p.r.CompareAndSwap(p.ctx, off+1024, uint64(g*i), uint64(g*(i+1)))
				if err = errors.Join(err, swapErr); err != nil || !bytes.Equal(src, dst) || old != uint64(g*i) {
					t.Errorf("goroutine %d, round %d: error %v, old value %d, same bytes %v", g, i, err, old, bytes.Equal(src, dst))
					return
				}
			}
		})
	})
}

func TestCancellingSomeConcurrentCallsSparesTheRest(t *testing.T) {
	suite{only: needsOwnerCPU}.run(t, func(t *testing.T, p *pair) {
		errs := make([]error, 64)
		var cancelled sync.WaitGroup
		cancelled.Add(len(errs) / 2)
		ctx, cancel := context.WithCancel(p.ctx)
		p.owner.freeze()
		time.AfterFunc(100*time.Millisecond, cancel)
		go func() {
			cancelled.Wait()
			p.owner.thaw()
		}()
		concurrently(len(errs), func(g int) {
			if g%2 == 0 {
				errs[g] = p.r.Store(p.ctx, 8*int64(g), 1)
				return
			}
			defer cancelled.Done()
			errs[g] = p.r.Store(ctx, 8*int64(g), 1)
		})
		assert.OK(t, errorOf(p.r.Load(p.ctx, 0)))
		for g, err := range errs {
			applied := p.owner.peek(8*int64(g), 1)[0] == 1
			if errors.Is(err, context.Canceled) != (g%2 == 1) || applied != (err == nil) && !errors.Is(err, yonder.ErrUncertain) {
				t.Errorf("goroutine %d: applied %v, with the error %v", g, applied, err)
			}
		}
	})
}

func TestDirectStoreWaitsForACancelledWriteInACallBatch(t *testing.T) {
	p := suite{}.connect(t, shmAlloc)
	p.owner.publish("registered", "register", 4096)
	engine := p.lookup("registered")
	p.owner.freeze()
	reading, stop := context.WithCancel(p.ctx)
	defer stop()
	for range 512 {
		go engine.Read(reading, make([]byte, 2000), 0) // These are too large for a call batch, so each counts as in flight.
	}
	time.Sleep(50 * time.Millisecond)
	wantError(t, engine.Store(expiresSoon(t), 0, 1), context.DeadlineExceeded, yonder.ErrUncertain)
	wantError(t, p.r.Store(expiresSoon(t), 0, 2), context.DeadlineExceeded)
	p.owner.thaw()
	assert.Equal(t, "the word", assert.Must(p.r.Swap(p.ctx, 0, 3))(t), 0)
}

func TestCancelledConcurrentCallsDoNotPileUp(t *testing.T) {
	long.Only(t) // Fewer calls would fit in what a lane may have in flight.
	const goroutines, calls, size = 200, 500, 1024
	p := suite{peerTimeout: hangLimit}.connect(t, tcpAlloc)
	network := p.redialViaProxy()
	network.hold(dataConnections)
	concurrently(goroutines, func(int) {
		dst := make([]byte, size)
		for range calls {
			ctx, cancel := context.WithTimeout(p.ctx, time.Millisecond)
			_ = p.r.Read(ctx, dst, 0)
			cancel()
		}
	})
	network.hold(0)
	assert.OK(t, errorOf(p.r.Load(p.ctx, 0)))
	for _, carried := range network.carried() {
		if carried > 40*mib {
			t.Errorf("%d MiB were read for nobody, which is more than a lane may have in flight", carried/mib)
		}
	}
}

func TestManyGoroutinesShareARemote(t *testing.T) {
	suite{}.run(t, func(t *testing.T, p *pair) {
		const goroutines, calls = 64, 50
		olds := make([]uint64, goroutines*calls)
		concurrently(goroutines, func(g int) {
			for i := range calls {
				var err error
				if olds[g*calls+i], err = p.r.FetchAdd(p.ctx, 0, 1); err != nil {
					t.Error(err)
				}
			}
		})
		slices.Sort(olds)
		for i, old := range olds {
			assert.Equal(t, "the sorted results", old, uint64(i))
		}
	})
}
