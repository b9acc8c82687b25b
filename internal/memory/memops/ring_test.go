package memops

import (
	"bytes"
	"testing"

	"golang.org/x/sys/unix"
)

func TestScatterAndGatherWrapAround(t *testing.T) {
	const size, total = 16, 12
	split := func(b []byte) [][]byte { return [][]byte{b[:3], b[3:3], b[3:4], b[4:]} }
	for at := uint64(1 << 40); at <= 1<<40+size; at++ {
		for limit := range size + 1 {
			ring, flat, moved := noise(size, 1), noise(total, 2), min(limit, total)
			wantRing, wantFlat := bytes.Clone(ring), bytes.Clone(flat)
			for i := range moved {
				k := (at + uint64(i)) % size
				wantRing[k], wantFlat[i] = flat[i], ring[k]
			}
			got := bytes.Clone(flat)
			if n, ok := Scatter(split(got), ring, at, limit); n != moved || !ok || !bytes.Equal(got, wantFlat) {
				t.Fatalf("Scatter of %d at %d: got %d, %t, %x, want %x", limit, at, n, ok, got, wantFlat)
			}
			if n, ok := Gather(ring, at, split(flat), limit); n != moved || !ok || !bytes.Equal(ring, wantRing) {
				t.Fatalf("Gather of %d at %d: got %d, %t, %x, want %x", limit, at, n, ok, ring, wantRing)
			}
		}
	}
}

func TestScatterStopsBeforeABufferThatFaults(t *testing.T) {
	readOnly := mapPages(t, -1, 1, unix.PROT_READ)
	bufs := [][]byte{make([]byte, 3), readOnly[:4]}
	if n, ok := Scatter(bufs, noise(16, 1), 0, 16); n != 3 || !ok {
		t.Errorf("with a good buffer first: got %d, %t", n, ok)
	}
	if n, ok := Scatter(bufs[1:], noise(16, 1), 0, 16); n != 0 || ok {
		t.Errorf("with the bad one first: got %d, %t", n, ok)
	}
}
