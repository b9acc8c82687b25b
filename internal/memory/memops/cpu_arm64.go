package memops

import "github.com/yonder-rdma/yonder/internal/wire"

// Fence makes this goroutine's earlier stores visible before anything that it does later.
func Fence()

// LoadFence orders earlier loads before later ones.
func LoadFence()

// prefetch starts to fetch the line at each offset. It cannot fault, whatever they are.
//
//go:noescape
func prefetch(mem []byte, offs []uint64)

func applyWords(at *int, mem []byte, offs, operands []uint64, kind wire.Kind) {
	applyEach(at, mem, wire.Frame{Kind: kind, Size: 8}, offs, wire.Bytes(operands), nil)
}

// moveAhead is move, with the start of next fetched first.
func moveAhead(dst, src, next []byte) {
	prefetch(next, []uint64{0, 64, 128, 192})
	move(dst, src)
}

// stream is move: Arm server cores notice a long run of stores and bypass the cache by themselves.
func stream(dst, src []byte) { move(dst, src) }
