package wire

func narrowAll(pairs, offs []uint64) bool { return narrowEach(pairs, offs) }

//go:nosplit
func widenAll(offs, pairs []uint64) { widenEach(offs, pairs) }
