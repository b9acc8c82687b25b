package verbs

import "math/bits"

// A stock is what a device's pipes take turns with: room in the completion
// queue, and memory to bounce through. It is guarded by the device's lock.
//
// A pipe that is busy is tried again at its next completion. One that is not
// has to be woken, and until it has had its turn the busy ones get nothing.
type stock struct {
	room       int
	slots      []uint64 // a bit for each unit of a slot that is taken
	unit, free int      // its bytes, and how many are not taken
	starved    map[*peer]struct{}
}

const unitsInSlot = 64

func newStock(room, slots, slotSize int) stock {
	return stock{room, make([]uint64, slots), slotSize / unitsInSlot, slots * unitsInSlot, map[*peer]struct{}{}}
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
				s.free -= need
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
	// A pipe leaves as much as it has, so that one which stalls does not stall the rest.
	if !s.yields() && s.borrowed <= d.free {
		e, ok = d.take(n)
	}
	s.borrowed += bits.OnesCount64(e.units)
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

// unlease returns room that was not used.
func (d *device) unlease(room int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.room < leastLease {
		d.wakeStarved()
	}
	d.room += room
}

// giveBack returns what a piece has used.
func (s *pipe) giveBack(room int, e extent) {
	d := s.device
	d.mu.Lock()
	defer d.mu.Unlock()
	d.room += room
	d.slots[e.slot] &^= e.units
	d.free += bits.OnesCount64(e.units)
	s.borrowed -= bits.OnesCount64(e.units)
	d.wakeStarved()
}

func (s *stock) wakeStarved() {
	if len(s.starved) > 0 {
		for p := range s.starved {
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
