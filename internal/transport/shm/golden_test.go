package shm

import (
	"bytes"
	"encoding/binary"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/golden"
	"github.com/yonder-rdma/yonder/internal/memory"
)

func TestTheOfferKeepsItsFields(t *testing.T) {
	golden.JSON[offer](t, `{"boot":"b","network":"net:[1]","socket":"s"}`)
}

func TestTheRingsKeepTheirPlaces(t *testing.T) {
	const size = 0x10000 + 8*0x40000
	file, err := memory.NewShared(size)
	if err != nil || segmentSize != size {
		t.Fatalf("a segment has %d bytes; %v", segmentSize, err)
	}
	defer file.Close()
	fd, _ := unix.Dup(int(file.Fd()))
	dialler, err := openStreams(fd, []int{-1, -1, -1, -1}, true)
	if err != nil {
		t.Fatal(err)
	}
	want := make([]byte, size)
	theirs := func(off int, b ...byte) {
		if _, err := file.WriteAt(b, int64(off)); err != nil {
			t.Fatal(err)
		}
		copy(want[off:], b)
	}
	for i, s := range dialler {
		// Each ring has three counters, 128 bytes apart: written, read, and what its writer sleeps for.
		counters, data := i*0x300, 0x10000+i*0x80000
		theirs(data+0x40000, 'i', 'n')
		theirs(counters+0x180, 2)
		theirs(counters+0x280, 1) // for data, which the write then answers
		_, _ = s.Write([][]byte{[]byte("out")})
		in := make([]byte, 4)
		if n, err := s.Read([][]byte{in}); string(in[:n]) != "in" {
			t.Errorf("stream %d has read %q, %v", i, in[:n], err)
		}
		copy(want[data:], "out")
		want[counters], want[counters+0x200], want[counters+0x280] = 3, 2, 0
	}
	got := make([]byte, size)
	if _, err := file.ReadAt(got, 0); err != nil || !bytes.Equal(got, want) || wantsRoom != 2 {
		t.Errorf("the segment is not laid out as it was; %v", err)
	}
}

func TestARegionsIDLiesInThePageAfterIt(t *testing.T) {
	page := int64(os.Getpagesize())
	m, err := memory.Alloc(page+1, 0x1122334455667788, true)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Free()
	fd, _ := m.Descriptor()
	b := make([]byte, 2*page)
	if n, err := unix.Pread(fd, b, 2*page); int64(n) != page || binary.LittleEndian.Uint64(b) != 0x1122334455667788 {
		t.Errorf("%d bytes follow its pages, and begin with %x; %v", n, b[:8], err)
	}
}
