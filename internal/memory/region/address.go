package region

import (
	"slices"
	"sort"
	"unsafe"
)

// maxOverlap limits the search for a region that holds a buffer to the nearest ones that begin before it.
const maxOverlap = 4

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// Holds reports whether b lies within the region.
func (r *Region) Holds(b []byte) bool {
	return len(b) <= len(r.Bytes) && address(b)-address(r.Bytes) <= uintptr(len(r.Bytes)-len(b))
}

// Holding returns an open region, not a grant, that b lies within, or nil.
func (t *Table) Holding(b []byte) *Region {
	t.mu.RLock()
	defer t.mu.RUnlock()
	end := t.after(b)
	for _, r := range slices.Backward(t.byAddress[max(end-maxOverlap, 0):end]) {
		if r.Holds(b) {
			return r
		}
	}
	return nil
}

// after returns the index of the first region that begins after b does.
func (t *Table) after(b []byte) int {
	return sort.Search(len(t.byAddress), func(i int) bool { return address(t.byAddress[i].Bytes) > address(b) })
}

func (t *Table) addAddress(r *Region) { t.byAddress = slices.Insert(t.byAddress, t.after(r.Bytes), r) }

func (t *Table) removeAddress(r *Region) {
	for i := t.after(r.Bytes) - 1; i >= 0; i-- {
		if t.byAddress[i] == r {
			t.byAddress = slices.Delete(t.byAddress, i, i+1)
			return
		}
	}
}
