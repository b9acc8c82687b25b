package wire

// narrowEach puts two offsets in each word of pairs, and reports whether all of them fit.
func narrowEach(pairs, offs []uint64) bool {
	var all uint64
	for i := range pairs {
		pairs[i] = offs[2*i] | offs[2*i+1]<<32
		all |= offs[2*i] | offs[2*i+1]
	}
	return all>>32 == 0
}

// widenEach undoes it.
func widenEach(offs, pairs []uint64) {
	for i, pair := range pairs {
		offs[2*i], offs[2*i+1] = uint64(uint32(pair)), pair>>32
	}
}
