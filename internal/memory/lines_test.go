package memory

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/diag"
)

// No test can see a line leave the cache. But a flush faults as a load does,
// and so the pages that it brings in, or trips over, show where it has been.

func untouched(t *testing.T, pages int) []byte {
	mapping, b, err := mapNew(-1, pages*page, true)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unmap(mapping) })
	_ = unix.Madvise(b, unix.MADV_NOHUGEPAGE)
	return b
}

func touched(t *testing.T, b []byte) (pages []int) {
	present := make([]byte, len(b)/page)
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), uintptr(unsafe.Pointer(&present[0]))); errno != 0 {
		t.Fatal(errno)
	}
	for i, p := range present {
		if p&1 != 0 {
			pages = append(pages, i)
		}
	}
	return pages
}

func pagesOf(from, to int) (pages []int) {
	for i := from / page; from < to && i <= (to-1)/page; i++ {
		pages = append(pages, i)
	}
	return pages
}

func needRealFlushes(t *testing.T) {
	// qemu-user shows its host's CPUs there.
	if text, _ := os.ReadFile("/proc/sys/kernel/arch"); runtime.GOARCH == "arm64" && string(text) == "x86_64\n" {
		t.Skip("an emulator ignores the instructions")
	}
}

func TestAFlushCoversExactlyTheLinesOfItsRange(t *testing.T) {
	needRealFlushes(t)
	const pages = 200 // more than one call of cleanLines takes
	random := rand.New(rand.NewPCG(1, 2))
	place := func() int { return min(max(random.IntN(pages+1)*page+random.IntN(3)-1, 0), pages*page) }
	for how := range writeBack + 1 {
		for i := range 200 {
			from, to := place(), place()
			if i%2 == 0 {
				to = min(from+random.IntN(3), pages*page)
			}
			from, to = min(from, to), max(from, to)
			b := untouched(t, pages)
			if !flushLines(b[from:to], page, how) { // Each line is a page.
				t.Fatal("a fault")
			}
			if got, want := touched(t, b), pagesOf(from, to); !slices.Equal(got, want) {
				t.Fatalf("instruction %d on bytes %d..%d flushed the lines %v, want %v", how, from, to, got, want)
			}
		}
	}
}

func TestAFlushOfRealLinesEndsWithItsRange(t *testing.T) {
	needRealFlushes(t)
	if text, err := os.ReadFile("/sys/devices/system/cpu/cpu0/cache/index0/coherency_line_size"); err == nil && string(text) != fmt.Sprintln(lineSize) {
		t.Errorf("a line has %d bytes, and Linux says %s", lineSize, text)
	}
	b := untouched(t, 3)
	for _, guard := range [][]byte{b[:page], b[2*page:]} {
		if err := unix.Mprotect(guard, unix.PROT_NONE); err != nil {
			t.Fatal(err)
		}
	}
	for n := 1; n <= 4*lineSize; n++ {
		for _, c := range []struct {
			from   int
			inside bool
		}{{page, true}, {page - 1, false}, {2*page - n, true}, {2*page - n + 1, false}} {
			if got := flushCached(b[c.from:][:n]); got != c.inside {
				t.Fatalf("%d bytes at %d of the page: got %v", n, c.from-page, got)
			}
		}
	}
}

func TestPersistFlushesTheLinesOfItsRangeAlone(t *testing.T) {
	needRealFlushes(t)
	for _, method := range []string{diag.CacheFlush, diag.DeepFlush} {
		for _, n := range []int{1, page + 1, small + 1} {
			m := &Memory{Bytes: untouched(t, 64), Storage: diag.Storage{Medium: DevDAX, Method: method}}
			from := 3*page - 1
			if err := <-persist(m, from, n); err != nil {
				t.Fatal(err)
			}
			if got, want := touched(t, m.Bytes), pagesOf(from, from+n); !slices.Equal(got, want) {
				t.Errorf("%s of %d bytes reached the pages %v, want %v", method, n, got, want)
			}
		}
	}
}

func TestARoundFlushesEachRangeAndNothingBetween(t *testing.T) {
	needRealFlushes(t)
	m := &Memory{Bytes: untouched(t, 16), Storage: diag.Storage{Medium: DevDAX}}
	pages := func(from, to int) flush { return flush{from: int64(from * page), to: int64(to * page)} }
	if err := m.flushRound([]flush{pages(9, 10), pages(1, 5), pages(2, 3), pages(4, 7)}); err != nil {
		t.Fatal(err)
	}
	if got := touched(t, m.Bytes); !slices.Equal(got, []int{1, 2, 3, 4, 5, 6, 9}) {
		t.Errorf("it reached the pages %v", got)
	}
}
