package wire

// These two take a positive multiple of four pairs, and twice as many offsets. They use only SSE2, which every amd64 has.

//go:noescape
func narrowBlocks(pairs, offs *uint64, n int) (all uint64)

//go:noescape
func widenBlocks(offs, pairs *uint64, n int)

// narrowAll is narrowEach, several at a time. In plain Go the conversion would cost most of the time that it saves in the cipher.
func narrowAll(pairs, offs []uint64) bool {
	n := len(pairs) &^ 3
	restFits := narrowEach(pairs[n:], offs[2*n:])
	return restFits && (n == 0 || narrowBlocks(&pairs[0], &offs[0], n)>>32 == 0)
}

// widenAll is widenEach, several at a time.
//
//go:nosplit
func widenAll(offs, pairs []uint64) {
	n := len(pairs) &^ 3
	widenEach(offs[2*n:], pairs[n:])
	if n > 0 {
		widenBlocks(&offs[0], &pairs[0], n)
	}
}
