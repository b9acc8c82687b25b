package progress

import (
	"context"
	"sync/atomic"
	"time"
)

// A Door counts the work that is under way, and can be shut to more. The zero
// Door is open, and the nil Door lets everything pass.
type Door struct {
	inside atomic.Int64
	shut   atomic.Pointer[error]
}

// Enter counts one piece of work until Leave, unless it returns why the door is shut.
// Urgent work gets in all the same.
func (d *Door) Enter(urgent bool) error {
	if d == nil {
		return nil
	}
	// Callers that try again and again would otherwise keep the count from ever being 0.
	if cause := d.shut.Load(); cause != nil && !urgent {
		return *cause
	}
	d.inside.Add(1)
	if cause := d.shut.Load(); cause != nil && !urgent {
		d.Leave()
		return *cause
	}
	return nil
}

// Leave ends an Enter.
func (d *Door) Leave() {
	if d != nil {
		d.inside.Add(-1)
	}
}

// Drain shuts the door, and returns once no work is left or ctx has ended.
// It polls, so that Leave has nobody to wake.
func (d *Door) Drain(ctx context.Context, cause error) {
	d.shut.CompareAndSwap(nil, &cause)
	for pause := 100 * time.Microsecond; d.inside.Load() > 0; pause = min(2*pause, 20*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}
