package memops

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/wire"
)

var page = os.Getpagesize()

// mapPages maps pages of a file, or of no file if fd is -1, until the test ends.
func mapPages(t *testing.T, fd, pages, protection int) []byte {
	flags := unix.MAP_SHARED
	if fd < 0 {
		flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	}
	b := assert.Must(unix.Mmap(fd, 0, pages*page, protection, flags))(t)
	t.Cleanup(func() { _ = unix.Munmap(b) })
	return b
}

// halfGone maps two pages of a file that has only the first.
func halfGone(t *testing.T) []byte {
	f := assert.Must(os.CreateTemp(t.TempDir(), ""))(t)
	defer f.Close()
	assert.Must(f.Write(noise(page, 1)))(t)
	return mapPages(t, int(f.Fd()), 2, unix.PROT_READ|unix.PROT_WRITE)
}

func TestAnUnscheduledCopyIsTheBuiltInCopy(t *testing.T) {
	for _, n := range []int{0, 1, 7, 8, 9, 31, 32, 33, 100, 2047, 2048, 5001} {
		for _, places := range [][2]int{{0, 6000}, {6003, 1}, {10, 13}, {13, 10}} {
			got, want := noise(12000, 1), noise(12000, 1)
			copy(want[places[0]:][:n], want[places[1]:])
			if !CopyBlocking(got[places[0]:][:n], got[places[1]:]) || !bytes.Equal(got, want) {
				t.Errorf("%d bytes to %d from %d went wrong", n, places[0], places[1])
			}
		}
	}
}

func TestAnUnscheduledCopySurvivesFaultsAndLeavesOthersToGo(t *testing.T) {
	forbidden := mapPages(t, -1, 1, unix.PROT_NONE)
	for name, bad := range map[string][]byte{"SIGBUS": halfGone(t)[page:], "SIGSEGV": forbidden} {
		for _, n := range []int{1, 8, 64, page} {
			good := make([]byte, n)
			if CopyBlocking(bad, good) || CopyBlocking(good, bad) {
				t.Errorf("a copy of %d bytes has missed a %s", n, name)
			}
		}
	}
	if Copy(forbidden, []byte{1}) {
		t.Error("Go has missed a fault of its own")
	}
}

// Both share their code, so each is compared with the plain model, for which the page that faults does not exist.
func TestApplySurvivesFaultsScheduledOrUnscheduled(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	scheduled, unscheduled := halfGone(t), halfGone(t)
	want := bytes.Clone(scheduled[:page])
	kinds := []wire.Kind{wire.Read, wire.Write, wire.Load, wire.Add, wire.And, wire.Or, wire.Xor, wire.Swap, wire.CompareAndSwap}
	for round := range 2000 {
		f := wire.Frame{Kind: kinds[round%len(kinds)], Count: 1 + random.IntN(60), Size: 8}
		if !f.Kind.IsAtomic() {
			f.Size = 8 * random.IntN(3)
		} else if random.IntN(2) == 0 {
			f.Kind |= wire.Fetch
		}
		offs, in := make([]uint64, f.Count), noise(f.Sends(), byte(round))
		for i := range offs {
			offs[i] = 16 * random.Uint64N(8)
			if f.Kind.Base() == wire.CompareAndSwap && i%2 == 0 {
				copy(in[16*i:][:8], want[offs[i]:])
			}
			if random.IntN(20) == 0 && f.Size > 0 { // It is misaligned, faults, or is out of bounds.
				offs[i] += []uint64{4, uint64(page), uint64(4 * page)}[random.IntN(3)]
			}
		}
		wantOut, wantTrailer := plainApply(want, 2*page, f, offs, in)
		faults := func(off uint64) bool { return off >= uint64(page) && off < uint64(2*page) }
		if f.Kind == wire.Write && slices.ContainsFunc(offs, faults) {
			wantTrailer.SetBegun()
		}
		check := func(apply func([]byte, int64, wire.Frame, []uint64, []byte, []byte, wire.Trailer), mem []byte) {
			t.Helper()
			out := bytes.Repeat([]byte{1}, f.Returns())
			trailer := make(wire.Trailer, wire.TrailerSize(f.Count))
			apply(mem, int64(len(mem)), f, offs, in, out, trailer)
			if !bytes.Equal(out, wantOut) || !bytes.Equal(trailer, wantTrailer) || !bytes.Equal(mem[:page], want) {
				t.Fatalf("%+v at %d has the trailer %x, want %x, or wrong results or memory", f, offs, trailer, wantTrailer)
			}
		}
		check(Apply, scheduled)
		check(ApplyBlocking, unscheduled)
	}
}

func TestApplySurvivesAFaultWithOnlyGosHandler(t *testing.T) {
	var ours uintptr
	interpose(unix.SIGBUS, nextBus, &ours)
	defer interpose(unix.SIGBUS, ours, new(uintptr))
	mem := halfGone(t)
	for _, kind := range []wire.Kind{wire.Read, wire.Write, wire.Add, wire.Swap | wire.Fetch} {
		f := wire.Frame{Kind: kind, Count: 2, Size: 8}
		out := noise(f.Returns(), 1)
		trailer := make(wire.Trailer, wire.TrailerSize(f.Count))
		Apply(mem, int64(len(mem)), f, []uint64{0, uint64(page)}, noise(f.Sends(), 1), out, trailer)
		assert.ErrorIs(t, trailer.Err(), errs.ErrStorage)
		assert.Equal(t, "uncertain", errors.Is(trailer.Err(), errs.ErrUncertain), kind.Mutates())
		assert.Equal(t, "the results are cleared", bytes.Equal(out, make([]byte, len(out))), true)
	}
}

func TestAnUnscheduledAtomicIsAtomicAndSurvivesAFaultInItsStore(t *testing.T) {
	const rounds = 100000
	mem := halfGone(t)[:page]
	add := func() wire.Trailer {
		trailer := make(wire.Trailer, wire.TrailerSize(1))
		ApplyBlocking(mem, int64(page), wire.Frame{Kind: wire.Add, Count: 1, Size: 8}, []uint64{0}, wire.Bytes([]uint64{1}), nil, trailer)
		return trailer
	}
	word := Word(mem, 0)
	*word = 0
	var others sync.WaitGroup
	var done atomic.Bool
	var theirs uint64
	others.Go(func() {
		for ; !done.Load(); theirs++ {
			atomic.AddUint64(word, 1)
		}
	})
	for range rounds {
		add()
	}
	done.Store(true)
	others.Wait()
	assert.Equal(t, "the sum", *word, rounds+theirs)
	assert.OK(t, unix.Mprotect(mem, unix.PROT_READ))
	assert.Equal(t, "an add to read-only memory succeeds", add().OK(), false)
}
