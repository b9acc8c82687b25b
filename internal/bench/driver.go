package bench

import (
	"context"

	"github.com/yonder-rdma/yonder"
)

const seed = 0x9e3779b97f4a7c15

func xorshift(x uint64) uint64 {
	x ^= x << 13
	x ^= x >> 7
	return x ^ x<<17
}

// A driver is one goroutine's part of a workload.
type driver struct {
	Workload
	remote *yonder.Remote
	queue  *yonder.Queue
	buffer []byte
	local  *yonder.Region // takes the buffer's place, unless it is nil
	olds   []uint64
	index  int

	x   uint64 // the state of its random offsets
	ops int    // done so far
	err error
}

func (d *driver) firstX() uint64 { return seed + uint64(d.index) }

// place returns the offsets, in the region and in the buffer, of operation n, whose random number is x.
func (d *driver) place(n int, x uint64) (remote int64, local int) {
	stride := d.stride()
	switch {
	case d.Operation == Persist: // The goroutines' windows take turns in one log.
		local = ((n/d.Depth*d.Goroutines+d.index)*d.Depth + n%d.Depth) * stride % RegionSize
		return int64(local), local
	case d.sequential():
		local = (n + d.index) * stride % RegionSize
		return int64(local), local
	case d.Operation == Get:
		local = (d.index*d.Depth + n%d.Depth) * stride % RegionSize
	}
	if d.Depth > 1 {
		remote = int64(x & uint64(RegionSize-stride))
	}
	return remote, local
}

// run does n windows. Each case has its own loop, so that little but Yonder is timed.
func (d *driver) run(ctx context.Context, n int) (err error) {
	if d.Depth == 1 && !d.sequential() && d.local == nil {
		d.ops += n
		return d.block(ctx, n)
	}
	for ; n > 0 && err == nil; n-- {
		d.post()
		d.ops += d.Depth
		err = d.queue.Wait(ctx)
	}
	return err
}

// block makes n blocking calls.
func (d *driver) block(ctx context.Context, n int) (err error) {
	_, local := d.place(0, 0)
	r, buf := d.remote, d.buffer[local:][:d.Size]
	switch d.Operation {
	case Get:
		for ; n > 0 && err == nil; n-- {
			err = r.Read(ctx, buf, 0)
		}
	case Put:
		for ; n > 0 && err == nil; n-- {
			err = r.Write(ctx, buf, 0)
		}
	default:
		for ; n > 0 && err == nil; n-- {
			_, err = r.FetchAdd(ctx, 0, 1)
		}
	}
	return err
}

// post posts a window. The hottest loops are functions, which keeps their variables in registers.
func (d *driver) post() {
	q, r, stride := d.queue, d.remote, d.stride()
	mask := uint64(RegionSize - stride)
	switch {
	case d.Operation == Persist:
		d.postDurable()
	case d.local != nil:
		d.postRegions()
	case d.sequential():
		transfer := q.Read
		if d.Operation == Put {
			transfer = q.Write
		}
		for i := range d.Depth {
			remote, local := d.place(d.ops+i, 0)
			transfer(r, d.buffer[local:][:d.Size], remote)
		}
	case d.Operation == Get:
		_, local := d.place(0, 0)
		for range d.Depth {
			d.x = xorshift(d.x)
			q.Read(r, d.buffer[local:][:d.Size], int64(d.x&mask))
			local = (local + stride) % RegionSize
		}
	case d.Operation == Put:
		d.x = postWrites(q, r, d.buffer[:d.Size], d.Depth, d.x, mask)
	case d.Operation == Add:
		d.x = postAdds(q, r, d.Depth, d.x, mask)
	default:
		for i := range d.olds {
			d.x = xorshift(d.x)
			q.FetchAdd(r, int64(d.x&mask), 1, &d.olds[i])
		}
	}
}

//go:noinline
func postWrites(q *yonder.Queue, r *yonder.Remote, src []byte, n int, x, mask uint64) uint64 {
	for ; n > 0; n-- {
		x = xorshift(x)
		q.Write(r, src, int64(x&mask))
	}
	return x
}

//go:noinline
func postAdds(q *yonder.Queue, r *yonder.Remote, n int, x, mask uint64) uint64 {
	for ; n > 0; n-- {
		x = xorshift(x)
		q.Add(r, int64(x&mask), 1)
	}
	return x
}
