package memops

// Scatter copies up to limit bytes from a ring buffer into bufs, starting at position at, which wraps around.
// It stops at a buffer that faults, and reports false if it has copied nothing by then.
func Scatter(bufs [][]byte, ring []byte, at uint64, limit int) (int, bool) {
	return copyRing(bufs, ring, at, limit, true)
}

// Gather is Scatter in the other direction.
func Gather(ring []byte, at uint64, bufs [][]byte, limit int) (int, bool) {
	return copyRing(bufs, ring, at, limit, false)
}

func copyRing(bufs [][]byte, ring []byte, at uint64, limit int, outOfRing bool) (n int, ok bool) {
	ok = Guard(func() {
		for _, buf := range bufs {
			buf = buf[:min(len(buf), limit-n)]
			for len(buf) > 0 {
				part := ring[(at+uint64(n))%uint64(len(ring)):]
				if outOfRing {
					move(buf, part)
				} else {
					move(part, buf)
				}
				k := min(len(buf), len(part))
				buf = buf[k:]
				n += k
			}
			if n == limit {
				return
			}
		}
	})
	return n, ok || n > 0
}
