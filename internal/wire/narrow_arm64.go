package wire

func narrowAll(pairs, offs []uint64) bool { return narrowEach(pairs, offs) }

func widenAll(offs, pairs []uint64) { widenEach(offs, pairs) }
