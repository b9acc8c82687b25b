package bench

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

func TestVerifyFindsWrongData(t *testing.T) {
	node, err := yonder.Open(yonder.Config{Key: []byte(rand.Text())})
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	alloc := func() *yonder.Region {
		r, err := node.Alloc(RegionSize, yonder.Read|yonder.Write|yonder.Atomic)
		if err != nil {
			t.Fatal(err)
		}
		return r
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
			if err := prepare(ctx, target.Remote(), buffer); err != nil {
				t.Fatal(err)
			}
			drivers := newRun(node, target.Remote(), buffer, c.workload, Method{}).drivers
			for _, d := range drivers {
				defer d.queue.Close()
				if err := d.run(ctx, 2); err != nil {
					t.Fatal(err)
				}
			}
			if err := verify(ctx, drivers); err != nil {
				t.Fatalf("with the right data: %v", err)
			}
			c.spoil(drivers[len(drivers)-1])
			if err := verify(ctx, drivers); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("with wrong data: got %v, want %q", err, c.want)
			}
		})
	}
}

// A result is marked as verified only if the data was looked at.
func TestMeasureVerifiesWhenAsked(t *testing.T) {
	node, err := yonder.Open(yonder.Config{Key: []byte(rand.Text())})
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	// The region is left without its pattern.
	target, err := node.Alloc(RegionSize, yonder.Read)
	if err != nil {
		t.Fatal(err)
	}
	measure := func(verify bool) (Result, error) {
		run := newRun(node, target.Remote(), make([]byte, RegionSize), Standard[0], Method{Samples: 1, SampleTime: time.Millisecond, Verify: verify})
		return run.measure(t.Context(), func() (time.Duration, error) { return 0, nil })
	}
	if result, err := measure(false); err != nil || result.Verified {
		t.Errorf("without Verify: verified %v, error %v", result.Verified, err)
	}
	if _, err := measure(true); err == nil || !strings.Contains(err.Error(), "the region does not hold") {
		t.Errorf("with Verify: got %v, want the region found wrong", err)
	}
}
