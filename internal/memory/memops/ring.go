package memops

// Scatter copies up to limit bytes out of a ring, from position at on, into
// bufs. It stops before a buffer that faults, and reports false if that was the first.
func Scatter(bufs [][]byte, ring []byte, at uint64, limit int) (int, bool) {
	return exchange(bufs, ring, at, limit, true)
}

// Gather is Scatter in the other direction.
func Gather(ring []byte, at uint64, bufs [][]byte, limit int) (int, bool) {
	return exchange(bufs, ring, at, limit, false)
}

func exchange(bufs [][]byte, ring []byte, at uint64, limit int, outOfRing bool) (n int, ok bool) {
	ok = Guard(func() {
		for _, buf := range bufs {
			for buf = buf[:min(len(buf), limit-n)]; len(buf) > 0; {
				part := ring[(at+uint64(n))%uint64(len(ring)):]
				if outOfRing {
					move(buf, part)
				} else {
					move(part, buf)
				}
				k := min(len(buf), len(part))
				buf, n = buf[k:], n+k
			}
			if n == limit {
				return
			}
		}
	})
	return n, ok || n > 0
}
