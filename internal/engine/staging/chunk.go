package staging

import (
	"cmp"
	"slices"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/device"
	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
)

// A chunk is spans that fit in one stage.
type chunk struct {
	*job
	spans []span
	// doubted is why cuFile has failed a span. If the host fails it too, the disk is to blame.
	doubted error
	// reading is the disk at which the chunk has a turn, until it is done with its source.
	reading *file.Disk
}

// run is the chunk's goroutine.
func (c *chunk) run() {
	if c.beginReading() {
		c.move()
		c.endReading()
	}
	c.change(func() { c.mover.count(c.job, -1) })
}

// beginReading waits for a turn at the source, if that is a disk. It reports false if the job is abandoned first.
func (c *chunk) beginReading() bool {
	disk := c.ends()[0].disk()
	if disk == nil {
		return true
	}
	select {
	case disk.Turns <- struct{}{}:
		c.reading = disk
		return true
	case <-c.abandoned:
		return false
	}
}

func (c *chunk) endReading() {
	if c.reading != nil {
		<-c.reading.Turns
		c.reading = nil
	}
}

func (c *chunk) move() {
	ends := c.ends()
	src, dst := ends[0], ends[1]
	var rest []span
	c.hold(c.spans, true, func(spans []span) { rest = c.moveStraight(src, dst, spans) }, src, dst)
	if len(rest) == 0 {
		return
	}
	var stage device.Stage
	if g := cmp.Or(src.gpu(), dst.gpu()); g == nil {
		stage = hostStages.Get().(*hostStage)
	} else if lent, err := g.Stage(); err == nil {
		stage = lent
	} else {
		c.failAll(rest, gpuFailed(err), false)
		return
	}
	defer stage.Release()
	rest = c.pass(src, false, stage, rest)
	c.endReading()
	if rest = c.pass(dst, true, stage, rest); len(rest) > 0 && c.doubted != nil {
		c.mover.allows(diag.CuFile, src.disk().GiveUpCuFile(c.doubted))
	}
}

// moveStraight moves what needs no stage, and returns the rest.
func (c *chunk) moveStraight(src, dst end, spans []span) (rest []span) {
	onDisk, other, write := src, dst, false
	if dst.disk() != nil {
		onDisk, other, write = dst, src, true
	}
	switch disk := onDisk.disk(); {
	case src.gpu() != nil && dst.gpu() != nil:
		stage, err := dst.gpu().Stage()
		if err == nil {
			defer stage.Release()
			for _, s := range spans {
				stage.Copy(dst.bytes(s), src.bytes(s))
			}
			err = stage.Wait()
		}
		if err != nil {
			c.failAll(spans, gpuFailed(err), true)
		}
	case disk != nil && !write && other.gpu() != nil && c.mover.allows(diag.CuFile, disk.WhyNotCuFile(other.gpu())):
		for _, s := range spans {
			if off := onDisk.offset(s); off%device.Block != 0 || s.n%device.Block != 0 || c.doubted != nil {
				rest = append(rest, s)
			} else if c.doubted = disk.ReadToGPU(other.gpu(), other.bytes(s), off); c.doubted != nil {
				rest = append(rest, s)
			}
		}
	case disk != nil && other.host():
		var requests []file.Request
		var straight []span
		for _, s := range spans {
			if r := onDisk.request(s, write, other.bytes(s)); r.Direct && !file.OnBlock(r.Bytes) {
				rest = append(rest, s)
			} else {
				requests, straight = append(requests, r), append(straight, s)
			}
		}
		c.transfer(disk, write, requests, straight, true)
		if !write {
			for _, s := range straight {
				other.stored(s)
			}
		}
	default:
		return slices.Clone(spans)
	}
	return rest
}

func (c *chunk) transfer(d *file.Disk, write bool, requests []file.Request, spans []span, touches bool) {
	if write {
		d.Write(requests)
	} else {
		d.Read(requests)
	}
	for i, r := range requests {
		if r.Err != nil {
			c.fail(spans[i], r.Err, touches)
		}
	}
}

// pass moves spans from an end into a stage, or out of it, and returns those that it has moved.
func (c *chunk) pass(e end, out bool, stage device.Stage, spans []span) []span {
	slot := func(s span) []byte { return stage.Bytes()[s.slot:][:s.n] }
	sides := func(s span) (dst, src []byte) {
		if out {
			return e.bytes(s), slot(s)
		}
		return slot(s), e.bytes(s)
	}
	unheld := func() {} // so that a peer or a disk that is stuck delays no cancellation
	spans = c.hold(spans, out, func(spans []span) {
		switch disk := e.disk(); {
		case e.far():
			c.change(func() { c.exchanges++ })
			unheld = func() {
				c.exchange(stage.Bytes(), spans)
				c.change(func() { c.exchanges-- })
			}
		case disk != nil:
			requests := make([]file.Request, len(spans))
			for i, s := range spans {
				requests[i] = e.request(s, out, slot(s))
			}
			if out {
				c.transfer(disk, true, requests, spans, true)
			} else {
				unheld = func() { c.transfer(disk, false, requests, spans, false) }
			}
		case e.gpu() != nil:
			for _, s := range spans {
				stage.Copy(sides(s))
			}
			if err := stage.Wait(); err != nil {
				c.failAll(spans, gpuFailed(err), out)
			}
		default:
			for _, s := range spans {
				if !e.copy(sides(s)) {
					c.fail(s, errs.ErrStorage, out)
				} else if out {
					e.stored(s)
				}
			}
			memops.Fence()
		}
	}, e)
	unheld()
	return c.unfailed(spans)
}
