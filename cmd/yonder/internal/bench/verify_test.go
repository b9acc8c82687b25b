package bench

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/test/assert"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

func openNode(t *testing.T) *yonder.Node {
	node := assert.Must(yonder.Open(yonder.Config{Key: []byte(rand.Text())}))(t)
	t.Cleanup(func() { node.Close() })
	return node
}

func TestVerifyFindsWrongData(t *testing.T) {
	node := openNode(t)
	alloc := func() *yonder.Region {
		return assert.Must(node.Alloc(RegionSize, yonder.Read|yonder.Write|yonder.Atomic))(t)
	}
	target := alloc()
	region, buffer := target.Bytes(), alloc().Bytes()

	const wrongRegion, wrongRead, wrongSource = "the region does not hold", "returned the wrong data", "changed the buffer"
	for i, c := range []struct {
		workload Workload
		spoil    func(last *driver)
		want     string
	}{
		{Workload{"blocking read", Get, 8, 1, 2}, func(*driver) { buffer[15] ^= 0x80 }, wrongRead},
		{Workload{"posted read", Get, 1000, 16, 2}, func(*driver) { buffer[31*1024+999] ^= 0x80 }, wrongRead},
		{Workload{"sequential read", Get, 1 << 20, 2, 1}, func(*driver) { buffer[4<<20-1] ^= 0x80 }, wrongRead},
		// Two windows of 33 MiB share a buffer of 64.
		{Workload{"overlapping reads", Get, 16<<10 + 1, 1056, 2}, func(*driver) { buffer[7] ^= 0x80 }, wrongRead},
		{Workload{"read that writes", Get, 8, 4, 1}, func(*driver) { region[RegionSize-1] ^= 0x80 }, wrongRegion},
		{Workload{"lost write", Put, 8, 1, 1}, func(*driver) { clear(region[:8]) }, wrongRegion},
		{Workload{"write past its end", Put, 1 << 20, 2, 1}, func(*driver) { region[4<<20] = buffer[4<<20] }, wrongRegion},
		{Workload{"write that reads", Put, 8, 1, 1}, func(*driver) { clear(region[:8]); clear(buffer[:8]) }, wrongSource},
		{Workload{"lost add", Add, 8, 64, 2}, func(d *driver) { d.ops++ }, wrongRegion},
		{Workload{"add applied twice", FetchAdd, 8, 1, 2}, func(*driver) { region[0]++ }, wrongRegion},
	} {
		t.Run(c.workload.Name, func(t *testing.T) {
			if i%3 != 1 { // The quick tests keep every third case.
				long.Only(t)
			}
			ctx := t.Context()
			assert.OK(t, prepare(ctx, target.Remote(), buffer))
			drivers := newRun(node, target.Remote(), buffer, c.workload, Method{}).drivers
			for _, d := range drivers {
				defer d.queue.Close()
				assert.OK(t, d.run(ctx, 2))
			}
			assert.OK(t, verify(ctx, drivers))
			c.spoil(drivers[len(drivers)-1])
			assert.ErrorSays(t, verify(ctx, drivers), c.want)
		})
	}
}

// A result is marked as verified only if the data was looked at.
func TestMeasureVerifiesWhenAsked(t *testing.T) {
	node := openNode(t)
	// The region is left without its pattern.
	target := assert.Must(node.Alloc(RegionSize, yonder.Read))(t)
	measure := func(verify bool) (Result, error) {
		run := newRun(node, target.Remote(), make([]byte, RegionSize), Standard[0], Method{Samples: 1, SampleTime: time.Millisecond, Verify: verify})
		return run.measure(t.Context())
	}
	assert.Equal(t, "Verified without Verify", assert.Must(measure(false))(t).Verified, false)
	_, err := measure(true)
	assert.ErrorSays(t, err, "the region does not hold")
}
