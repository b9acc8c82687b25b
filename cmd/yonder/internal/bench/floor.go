package bench

import (
	"context"
	"time"

	"github.com/yonder-rdma/yonder/cmd/yonder/internal/scratch"

	"github.com/yonder-rdma/yonder/internal/measure"
)

// A Floor is the least time that a durable write could take, in nanoseconds: a local sync plus a round trip.
type Floor struct {
	// LocalSync is the time that the server itself takes for a write of the same size and an fdatasync.
	LocalSync float64 `json:"local_sync_ns,omitempty"`
	RoundTrip float64 `json:"round_trip_ns,omitempty"`
	// Over is the workload's time divided by the floor, as the median over the samples.
	Over float64 `json:"over_floor,omitempty"`
}

// floors collects a floor after each sample, because a disk's speed drifts.
type floors struct{ syncs, trips, ratios []float64 }

// take measures the floor for a sample that made rate operations a second.
func (f *floors) take(ctx context.Context, r *run, rate float64) error {
	const trips = 200
	d := r.drivers[0]
	var word [8]byte
	start := time.Now()
	for range trips {
		if err := d.remote.Read(ctx, word[:], 0); err != nil {
			return err
		}
	}
	trip := float64(time.Since(start)) / trips
	sync, err := scratch.LocalSync.Call(ctx, r.server, scratch.SyncRequest{Size: int64(d.Size), Time: r.SampleTime})
	f.syncs = append(f.syncs, float64(sync))
	f.trips = append(f.trips, trip)
	f.ratios = append(f.ratios, 1e9/rate/(float64(sync)+trip))
	return err
}

func (f *floors) result() Floor {
	return Floor{measure.Median(f.syncs), measure.Median(f.trips), measure.Median(f.ratios)}
}
