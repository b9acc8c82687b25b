package memops

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/pages"
)

func TestAFlushCoversExactlyTheLinesOfItsRange(t *testing.T) {
	pages.NeedRealFlushes(t)
	const count = 200 // more than one call of cleanLines takes
	random := rand.New(rand.NewPCG(1, 2))
	place := func() int { return min(max(random.IntN(count+1)*page+random.IntN(3)-1, 0), count*page) }
	for how := range writeBack + 1 {
		for i := range 200 {
			from, to := place(), place()
			if i%2 == 0 {
				to = min(from+random.IntN(3), count*page)
			}
			from, to = min(from, to), max(from, to)
			b := pages.Untouched(t, count)
			if !flushLines(b[from:to], page, how) { // Each line is a page.
				t.Fatal("a fault")
			}
			if got, want := pages.Touched(t, b), pages.Of(from, to); !slices.Equal(got, want) {
				t.Fatalf("instruction %d on bytes %d..%d flushed the lines %v, want %v", how, from, to, got, want)
			}
		}
	}
}

func TestAFlushOfRealLinesEndsWithItsRange(t *testing.T) {
	pages.NeedRealFlushes(t)
	if text, err := os.ReadFile("/sys/devices/system/cpu/cpu0/cache/index0/coherency_line_size"); err == nil && string(text) != fmt.Sprintln(lineSize) {
		t.Errorf("a line has %d bytes, and Linux says %s", lineSize, text)
	}
	b := pages.Untouched(t, 3)
	for _, guard := range [][]byte{b[:page], b[2*page:]} {
		assert.OK(t, unix.Mprotect(guard, unix.PROT_NONE))
	}
	for n := 1; n <= 4*lineSize; n++ {
		for _, c := range []struct {
			from   int
			inside bool
		}{{page, true}, {page - 1, false}, {2*page - n, true}, {2*page - n + 1, false}} {
			if got := FlushCached(b[c.from:][:n]); got != c.inside {
				t.Fatalf("%d bytes at %d of the page: got %v", n, c.from-page, got)
			}
		}
	}
}
