package region

import (
	"sync/atomic"
	"time"
	"unsafe"
)

const (
	indexSize = 4096
	probes    = 4
)

// An Index finds regions for the progress thread, which can neither take a lock nor survive a fault.
// It holds the regions whose memory cannot fault, as far as it has room. It allows one reader.
// Enter, Find and Exit do not grow the stack.
type Index struct {
	slots  [indexSize]unsafe.Pointer // *Region, changed under the table's lock
	visits uint64                    // odd between Enter and Exit
}

// Enter keeps what Find returns from closing until Exit, which must follow soon.
//
//go:nosplit
func (x *Index) Enter() { atomic.AddUint64(&x.visits, 1) }

// Exit ends an Enter.
//
//go:nosplit
func (x *Index) Exit() { atomic.AddUint64(&x.visits, 1) }

// Find returns the region with the id, or nil.
//
//go:nosplit
func (x *Index) Find(id uint64) *Region {
	for i := range uint64(probes) {
		if r := (*Region)(atomic.LoadPointer(&x.slots[(id+i)%indexSize])); r != nil && r.ID == id {
			return r
		}
	}
	return nil
}

// replace puts next in the first of the id's slots that holds old.
func (x *Index) replace(id uint64, old, next *Region) {
	for i := range uint64(probes) {
		if atomic.CompareAndSwapPointer(&x.slots[(id+i)%indexSize], unsafe.Pointer(old), unsafe.Pointer(next)) {
			return
		}
	}
}

// awaitReader returns once the reader can no longer be using a region that was removed before the call.
func (x *Index) awaitReader() {
	for visit := atomic.LoadUint64(&x.visits); visit%2 != 0 && atomic.LoadUint64(&x.visits) == visit; {
		time.Sleep(50 * time.Microsecond)
	}
}
