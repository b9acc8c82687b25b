package memops

// firstLines has the offsets of as many cache lines as a core can have on their way at once.
var firstLines = func() (offs [32]uint64) {
	for i := range offs {
		offs[i] = uint64(64 * i)
	}
	return offs
}()

// Prefetch starts to fetch the beginning of b, after which the CPU goes on by itself. It cannot fault.
func Prefetch(b []byte) { prefetch(b, firstLines[:min(len(b)/64, len(firstLines))]) }
