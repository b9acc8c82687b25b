package memory

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
)

func persist(m *Memory, off, n int) <-chan error {
	outcome := make(chan error, 1)
	if later, err := m.Persist(int64(off), int64(n), nil, func(err error) { outcome <- err }); !later {
		outcome <- err
	}
	return outcome
}

// A heldDisk has the test end each of a file's flushes.
type heldDisk struct {
	*Memory
	begun   chan [2]int64
	outcome chan error
}

func holdDisk(t *testing.T) *heldDisk {
	m, err := CreateFile(filepath.Join(t.TempDir(), "file"), 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	d := &heldDisk{m, make(chan [2]int64, 100), make(chan error)}
	m.Storage.Method, m.drain = diag.Msync, func(from, to int64) error {
		d.begun <- [2]int64{from, to}
		return <-d.outcome
	}
	t.Cleanup(func() {
		close(d.outcome)
		m.Free()
	})
	return d
}

func TestCallsThatWaitTogetherShareTheNextFlush(t *testing.T) {
	d := holdDisk(t)
	first := persist(d.Memory, 0, 1<<20)
	<-d.begun
	var others []<-chan error
	for i := range 50 {
		others = append(others, persist(d.Memory, 9000-100*i, 10))
	}
	d.outcome <- nil
	if got := <-d.begun; <-first != nil || got != [2]int64{4100, 9010} {
		t.Fatalf("the second flush is of %v", got)
	}
	for _, other := range others {
		if len(other) > 0 {
			t.Fatal("a call was satisfied by a flush that had begun before it")
		}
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
	first := persist(d.Memory, 0, 8)
	<-d.begun
	second := persist(d.Memory, 1<<19, 8)
	d.outcome <- unix.EIO
	errs := []error{<-first, <-second, <-persist(d.Memory, 0, 8), <-persist(d.Memory, 0, 0)}
	d.flusher.busy.Wait()
	d.Storage.Method = diag.CacheFlush
	for i, err := range append(errs, <-persist(d.Memory, 0, 8)) {
		if err != unix.EIO {
			t.Errorf("call %d: got %v", i, err)
		}
	}
}

func TestATruncationDuringAFlushFailsWhatItCutOff(t *testing.T) {
	d := holdDisk(t)
	cut := persist(d.Memory, 4000, 200)
	<-d.begun
	kept := persist(d.Memory, 0, 4100)
	if err := d.file.Truncate(4100); err != nil {
		t.Fatal(err)
	}
	d.outcome <- nil
	d.outcome <- nil
	if cut, kept := <-cut, <-kept; cut != diag.ErrStorage || kept != nil {
		t.Errorf("got %v and %v", cut, kept)
	}
}

func TestTheMethodSuitsTheMediumAndThePlatform(t *testing.T) {
	deep := filepath.Join(t.TempDir(), "deep_flush")
	if err := os.WriteFile(deep, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	const noDomain = "no-persistence-domain"
	for _, c := range []struct {
		medium          string
		device          host.Device
		method, finding string
		trusted         bool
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
		m := &Memory{Bytes: untouched(t, 1)}
		m.chooseMethod(c.medium, c.device)
		m.TrustNIC()
		id := ""
		if m.Storage.Refusal != nil {
			id = m.Storage.Refusal.ID
		}
		if m.Storage.Method != c.method || id != c.finding || m.NICDurable != c.trusted || (m.WriteThrough != nil) != (c.trusted && c.method == diag.CacheFlush) {
			t.Errorf("%s on %+v: got %q, %q, trusted %v, writing through %v", c.medium, c.device, m.Storage.Method, id, m.NICDurable, m.WriteThrough != nil)
		}
		if c.method != "" && <-persist(m, 0, 8) != nil {
			t.Errorf("%s on %+v: it fails", c.medium, c.device)
		}
		m.Free()
		if text, _ := os.ReadFile(deep); (string(text) == "1") != (c.medium == DevDAX && c.method == diag.DeepFlush) {
			t.Errorf("%s on %+v: deep_flush was given %q", c.medium, c.device, text)
		}
	}
}
