package region

import (
	"testing"

	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestABufferIsFoundOnlyInAnOpenRegionThatHoldsAllOfIt(t *testing.T) {
	var table Table
	mem := make([]byte, 1000)
	add := func(from, to int) *Region { return assert.Must(table.Add(NewID(), memory.Borrow(mem[from:to]), 0))(t) }
	second, first, inner, closed := add(500, 900), add(100, 500), add(200, 210), add(900, 1000)
	closed.Close()
	for span, want := range map[[2]int]*Region{
		{0, 101}: nil, {100, 500}: first, {499, 501}: nil, {500, 501}: second, {202, 208}: inner, {205, 215}: first, {899, 901}: nil, {950, 960}: nil,
	} {
		if got := table.Holding(mem[span[0]:span[1]]); got != want {
			t.Errorf("bytes %v: got %p, want %p", span, got, want)
		}
	}
}
