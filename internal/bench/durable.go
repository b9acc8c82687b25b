package bench

import (
	"context"
	"time"

	"github.com/yonder-rdma/yonder"
)

// A Floor is what a durable write could not beat, in nanoseconds.
type Floor struct {
	// LocalSync is a write of the same size and an fdatasync, by the server itself.
	LocalSync float64 `json:"local_sync_ns,omitempty"`
	RoundTrip float64 `json:"round_trip_ns,omitempty"`
	// Over is the workload's time over their sum, as the median of each sample's.
	Over float64 `json:"over_floor,omitempty"`
}

// floors are taken between the samples, since a disk's speed drifts.
type floors struct{ syncs, trips, ratios []float64 }

// take adds the floor of a sample that made rate operations a second.
func (f *floors) take(ctx context.Context, r *yonder.Remote, localSync func() (time.Duration, error), rate float64) error {
	const trips = 200
	var word [8]byte
	start := time.Now()
	for range trips {
		if err := r.Read(ctx, word[:], 0); err != nil {
			return err
		}
	}
	trip := float64(time.Since(start)) / trips
	sync, err := localSync()
	f.syncs, f.trips, f.ratios = append(f.syncs, float64(sync)), append(f.trips, trip), append(f.ratios, 1e9/rate/(float64(sync)+trip))
	return err
}

func (f *floors) result() Floor { return Floor{Median(f.syncs), Median(f.trips), Median(f.ratios)} }

// postDurable posts a window of writes that follow each other, as a log's do, and a Persist of them.
func (d *driver) postDurable() {
	var from, to int64
	for i := range d.Depth {
		remote, local := d.place(d.ops+i, 0)
		d.queue.Write(d.remote, d.buffer[local:][:d.Size], remote)
		if i == 0 || remote < from {
			from = remote
		}
		to = max(to, remote+int64(d.Size))
	}
	d.queue.Persist(d.remote, from, to-from)
}
