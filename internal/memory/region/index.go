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

// An Index finds regions for one reader that can take no lock and survive no
// fault. It has those whose memory is steady, as far as it has room. Enter,
// Find and Exit do not grow the stack.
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

// awaitReader returns once the reader has let go of what has been taken out.
func (x *Index) awaitReader() {
	for visit := atomic.LoadUint64(&x.visits); visit%2 != 0 && atomic.LoadUint64(&x.visits) == visit; {
		time.Sleep(50 * time.Microsecond)
	}
}
