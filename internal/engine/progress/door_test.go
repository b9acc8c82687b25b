package progress

import (
	"errors"
	"testing"
)

func TestWorkThatIsRefusedNeverCountsAsUnderWay(t *testing.T) {
	var d Door
	shut := errors.New("shut")
	d.Drain(t.Context(), shut)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := 0; i < 5e6 && d.Enter(false) == shut; i++ {
		}
	}()
	for {
		select {
		case <-done:
			return
		default:
			if n := d.inside.Load(); n != 0 {
				t.Fatalf("%d are inside", n)
			}
		}
	}
}
