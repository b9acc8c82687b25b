package file

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/pages"
)

func persist(m *File, off, n int) <-chan error {
	outcome := make(chan error, 1)
	if later, err := m.Persist(int64(off), int64(n), nil, func(err error) { outcome <- err }); !later {
		outcome <- err
	}
	return outcome
}

// A heldDisk has the test end each of a file's flushes.
type heldDisk struct {
	*File
	begun   chan [2]int64
	outcome chan error
}

func holdDisk(t *testing.T) *heldDisk {
	m, err := Create(filepath.Join(t.TempDir(), "file"), 1<<20, func(fd, size, _, flags int) ([]byte, error) {
		b, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, flags)
		t.Cleanup(func() { _ = unix.Munmap(b) })
		return b, err
	})
	assert.OK(t, err)
	d := &heldDisk{m, make(chan [2]int64, 100), make(chan error)}
	m.Storage.Method, m.drain = diag.Msync, func(from, to int64) error {
		d.begun <- [2]int64{from, to}
		return <-d.outcome
	}
	t.Cleanup(func() {
		close(d.outcome)
		m.Close()
	})
	return d
}

func TestCallsThatWaitTogetherShareTheNextFlush(t *testing.T) {
	d := holdDisk(t)
	first := persist(d.File, 0, 1<<20)
	<-d.begun
	var others []<-chan error
	for i := range 50 {
		others = append(others, persist(d.File, 9000-100*i, 10))
	}
	d.outcome <- nil
	if got := <-d.begun; <-first != nil || got != [2]int64{4100, 9010} {
		t.Fatalf("the second flush is of %v", got)
	}
	for _, other := range others {
		assert.Equal(t, "outcomes from a flush that began before the call", len(other), 0)
	}
	d.outcome <- nil
	for _, other := range others {
		if err := <-other; err != nil || len(d.begun) > 0 {
			t.Fatalf("got %v, with %d more flushes", err, len(d.begun))
		}
	}
}

func TestAFailedFlushStaysFailed(t *testing.T) {
	d := holdDisk(t)
	first := persist(d.File, 0, 8)
	<-d.begun
	second := persist(d.File, 1<<19, 8)
	d.outcome <- unix.EIO
	errs := []error{<-first, <-second, <-persist(d.File, 0, 8), <-persist(d.File, 0, 0)}
	d.flusher.busy.Wait()
	d.Storage.Method = diag.CacheFlush
	for i, err := range append(errs, <-persist(d.File, 0, 8)) {
		assert.Equal[error](t, fmt.Sprint("call ", i), err, unix.EIO)
	}
}

func TestATruncationDuringAFlushFailsWhatItCutOff(t *testing.T) {
	d := holdDisk(t)
	cut := persist(d.File, 4000, 200)
	<-d.begun
	kept := persist(d.File, 0, 4100)
	assert.OK(t, d.handle.Truncate(4100))
	d.outcome <- nil
	d.outcome <- nil
	assert.Equal(t, "the range that was cut off", <-cut, errs.ErrStorage)
	assert.OK(t, <-kept)
}

func TestTheMethodSuitsTheMediumAndThePlatform(t *testing.T) {
	deep := filepath.Join(t.TempDir(), "deep_flush")
	assert.OK(t, os.WriteFile(deep, nil, 0o600))
	const noDomain = "no-persistence-domain"
	for _, c := range []struct {
		medium          string
		device          host.Device
		method, finding string
		inDomain        bool
	}{
		{"file", host.Device{}, diag.Msync, "", false},
		{"file", host.Device{Domain: host.CPUCache}, diag.Msync, "", false}, // mounted without dax
		{"block-device", host.Device{Volatile: true}, "", "volatile-medium", false},
		{DevDAX, host.Device{Volatile: true, Domain: host.CPUCache}, "", "volatile-medium", false},
		{FSDAX, host.Device{Domain: host.CPUCache}, diag.FenceOnly, "", true},
		{DevDAX, host.Device{Domain: host.MemoryController, DeepFlush: deep, Queued: true}, diag.CacheFlush, "", true},
		{FSDAX, host.Device{DeepFlush: deep}, diag.DeepFlush, noDomain, false},
		{DevDAX, host.Device{DeepFlush: deep}, diag.CacheFlush, noDomain, false},
		{DevDAX, host.Device{DeepFlush: deep + "/locked", Queued: true}, "", noDomain, false},
		{DevDAX, host.Device{}, "", noDomain, false},
		{DevDAX, host.Device{DeepFlush: deep, Queued: true}, diag.DeepFlush, noDomain, false},
	} {
		m := &File{Bytes: pages.Untouched(t, 1)}
		m.chooseMethod(c.medium, c.device)
		id := ""
		if m.Storage.Refusal != nil {
			id = string(m.Storage.Refusal.ID)
		}
		if m.Storage.Method != c.method || id != c.finding || (m.Storage.Domain != "") != c.inDomain {
			t.Errorf("%s on %+v: got %q, %q, in the domain %q", c.medium, c.device, m.Storage.Method, id, m.Storage.Domain)
		}
		if c.method != "" && <-persist(m, 0, 8) != nil {
			t.Errorf("%s on %+v: it fails", c.medium, c.device)
		}
		m.Close()
		if text, _ := os.ReadFile(deep); (string(text) == "1") != (c.medium == DevDAX && c.method == diag.DeepFlush) {
			t.Errorf("%s on %+v: deep_flush was given %q", c.medium, c.device, text)
		}
	}
}

func TestPersistFlushesTheLinesOfItsRangeAlone(t *testing.T) {
	pages.NeedRealFlushes(t)
	for _, method := range []string{diag.CacheFlush, diag.DeepFlush} {
		for _, n := range []int{1, page + 1, small + 1} {
			m := &File{Bytes: pages.Untouched(t, 64), Storage: diag.Storage{Medium: DevDAX, Method: method}}
			from := 3*page - 1
			assert.OK(t, <-persist(m, from, n))
			if got, want := pages.Touched(t, m.Bytes), pages.Of(from, from+n); !slices.Equal(got, want) {
				t.Errorf("%s of %d bytes reached the pages %v, want %v", method, n, got, want)
			}
		}
	}
}

func TestARoundFlushesEachRangeAndNothingBetween(t *testing.T) {
	pages.NeedRealFlushes(t)
	m := &File{Bytes: pages.Untouched(t, 16), Storage: diag.Storage{Medium: DevDAX}}
	span := func(from, to int) flush { return flush{from: int64(from * page), to: int64(to * page)} }
	assert.OK(t, m.flushRound([]flush{span(9, 10), span(1, 5), span(2, 3), span(4, 7)}))
	if got := pages.Touched(t, m.Bytes); !slices.Equal(got, []int{1, 2, 3, 4, 5, 6, 9}) {
		t.Errorf("it reached the pages %v", got)
	}
}
