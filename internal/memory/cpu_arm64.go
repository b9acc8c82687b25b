package memory

// Fence makes this goroutine's earlier stores visible before anything that it does later.
func Fence()

// LoadFence orders earlier loads before later ones.
func LoadFence()

// prefetch starts to fetch the line at each offset. It cannot fault, whatever they are.
//
//go:noescape
func prefetch(mem []byte, offs []uint64)

// stream is move: Arm server cores notice a long run of stores and bypass the cache by themselves.
func stream(dst, src []byte) { move(dst, src) }
