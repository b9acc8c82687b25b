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

// A driver runs one goroutine's share of a workload.
type driver struct {
	Workload
	remote *yonder.Remote
	queue  *yonder.Queue
	buffer []byte
	local  *yonder.Region // if set, transfers use it in place of the buffer
	olds   []uint64       // the results of a window of fetch-and-adds
	index  int            // the goroutine's number

	x   uint64 // the state of the generator of random offsets
	ops int    // operations done so far
	err error
}

func (d *driver) firstX() uint64 { return seed + uint64(d.index) }

// offsets returns where operation n goes in the region and in the buffer. x is the operation's random number.
func (d *driver) offsets(n int, x uint64) (remote int64, local int) {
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

// run does n windows. Each kind of workload has its own loop, so that little but Yonder is timed.
func (d *driver) run(ctx context.Context, n int) (err error) {
	if d.Depth == 1 && !d.sequential() && d.local == nil {
		d.ops += n
		return d.callBlocking(ctx, n)
	}
	for ; n > 0 && err == nil; n-- {
		d.post()
		d.ops += d.Depth
		err = d.queue.Wait(ctx)
	}
	return err
}

// callBlocking makes n blocking calls.
func (d *driver) callBlocking(ctx context.Context, n int) (err error) {
	_, local := d.offsets(0, 0)
	r := d.remote
	buf := d.buffer[local:][:d.Size]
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

// post posts one window. The hottest loops are separate functions, which keeps their variables in registers.
func (d *driver) post() {
	q := d.queue
	r := d.remote
	stride := d.stride()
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
			remote, local := d.offsets(d.ops+i, 0)
			transfer(r, d.buffer[local:][:d.Size], remote)
		}
	case d.Operation == Get:
		_, local := d.offsets(0, 0)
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

// postDurable posts a window of consecutive writes, as a log makes them, and a Persist that covers them.
func (d *driver) postDurable() {
	var from, to int64
	for i := range d.Depth {
		remote, local := d.offsets(d.ops+i, 0)
		d.queue.Write(d.remote, d.buffer[local:][:d.Size], remote)
		if i == 0 || remote < from {
			from = remote
		}
		to = max(to, remote+int64(d.Size))
	}
	d.queue.Persist(d.remote, from, to-from)
}

// postRegions posts a window whose local end is a GPU's memory or a file.
// It goes through the whole of a file, so that the blocks are in no cache.
func (d *driver) postRegions() {
	transfer := d.queue.ReadRegion
	if d.Operation == Put {
		transfer = d.queue.WriteRegion
	}
	stride := int64(d.stride())
	blocks := d.local.Size() / stride
	isFile := d.local.Bytes() != nil
	for n := d.ops; n < d.ops+d.Depth; n++ {
		d.x = xorshift(d.x)
		remote, inBuffer := d.offsets(n, d.x)
		local := int64(inBuffer)
		if isFile {
			local = (int64(n) + blocks*int64(d.index)/int64(d.Goroutines)) % blocks * stride
		}
		transfer(d.remote, remote, d.local, local, int64(d.Size))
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
