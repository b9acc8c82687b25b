package verbs

import "math/bits"

// A stock is what a device's pipes take turns with: room in the completion
// queue, and memory to bounce through. It is guarded by the device's lock.
//
// A pipe that is busy is tried again at its next completion. One that is not
// has to be woken, and until it has had its turn the busy ones get nothing.
type stock struct {
	room    int
	slots   []uint64 // a bit for each unit of a slot that is taken
	unit    int
	starved map[*peer]struct{}
}

const unitsInSlot = 64

func newStock(room, slots, slotSize int) stock {
	return stock{room, make([]uint64, slots), slotSize / unitsInSlot, map[*peer]struct{}{}}
}

// An extent is part of a slot. The zero extent is none.
type extent struct {
	slot  int
	units uint64
}

// take finds n bytes, from 1 to a slot's size.
func (s *stock) take(n int) (extent, bool) {
	need := (n + s.unit - 1) / s.unit
	run := ^uint64(0) >> (unitsInSlot - need)
	for i, taken := range s.slots {
		for at := bits.TrailingZeros64(^taken); at+need <= unitsInSlot; at = bits.Len64(taken & (run << at)) {
			if taken&(run<<at) == 0 {
				s.slots[i] |= run << at
				return extent{i, run << at}, true
			}
		}
	}
	return extent{}, false
}

// bytesOf returns the memory of an extent.
func (d *device) bytesOf(e extent) []byte {
	if e.units == 0 {
		return nil
	}
	return d.bouncing.bytes[e.slot*d.slot+bits.TrailingZeros64(e.units)*d.unit:][:bits.OnesCount64(e.units)*d.unit]
}

// yields reports whether the pipe is to leave the stock to others.
func (s *pipe) yields() bool { return s.busy() && len(s.device.starved) > 0 }

func (s *pipe) starve() {
	if !s.busy() {
		s.device.starved[s.peer], s.peer.starved = struct{}{}, true
	}
}

// borrow returns memory for n bytes to bounce through, if the pipe can have it now.
func (s *pipe) borrow(n int) (e extent, ok bool) {
	d := s.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if !s.yields() {
		e, ok = d.take(n)
	}
	if !ok {
		s.starve()
	}
	return e, ok
}

// leastLease has room for the longest piece that cannot be cut short, and for the read that follows writes.
const leastLease = guesses + 1

// lease returns room for up to n completions. A pipe that fails gives one for each request, signalled or not.
func (s *pipe) lease(n int) int {
	d := s.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if n = min(n, d.room); n < leastLease || s.yields() {
		s.starve()
		return 0
	}
	d.room -= n
	return n
}

func (d *device) giveBack(room int, e extent) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.room += room
	d.slots[e.slot] &^= e.units
	if len(d.starved) > 0 {
		for p := range d.starved {
			p.task.Wake()
		}
	}
}

// serve says that a peer which was starved is having its turn.
func (d *device) serve(p *peer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.starved, p)
}
