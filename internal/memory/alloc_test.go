package memory

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/access"
)

func TestLendingAGPUsMemoryWaitsForNoAllocation(t *testing.T) {
	allocating.Lock()
	defer allocating.Unlock()
	m, lent := OnGPU(nil, nil, func() {}), make(chan error, 1)
	go func() {
		_, stampErr := m.Stamp()
		lease, err := m.Lend()
		lent <- errors.Join(stampErr, err, lease.Close())
		m.sharing.free()
	}()
	select {
	case err := <-lent:
		if err != nil {
			t.Error(err)
		}
	case <-time.After(30 * time.Second):
		t.Error("it waits")
	}
}

func allocate(t *testing.T, peersWrite bool) (*Memory, int) {
	t.Helper()
	m, err := Alloc(int64(page))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Free)
	if peersWrite {
		m.Offer(access.Read | access.Write)
	} else {
		m.Offer(access.Read)
	}
	fd, done, err := m.Descriptor()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(done)
	return m, fd
}

func TestADescriptorAllowsWritesOnlyIfPeersMayWrite(t *testing.T) {
	for _, peersWrite := range []bool{false, true} {
		m, fd := allocate(t, peersWrite)
		reader, err := MapShared(fd, page, false)
		if err != nil {
			t.Fatal(err)
		}
		defer reader.Free()
		m.Bytes[0] = 7
		if reader.Bytes[0] != 7 {
			t.Error("a peer does not see the owner's store")
		}
		writer, mapErr := MapShared(fd, page, true)
		if mapErr == nil {
			writer.Free()
		}
		_, writeErr := unix.Pwrite(fd, []byte{1}, 0)
		protectErr := unix.Mprotect(reader.Bytes, unix.PROT_READ|unix.PROT_WRITE)
		for way, err := range map[string]error{"mmap": mapErr, "pwrite": writeErr, "mprotect": protectErr} {
			if (err == nil) != peersWrite {
				t.Errorf("peersWrite is %t, and %s gave %v", peersWrite, way, err)
			}
		}
		if unix.Ftruncate(fd, 0) == nil {
			t.Fatal("a peer can truncate the memory")
		}
	}
}

func TestMapSharedRefusesMemoryThatCouldVanish(t *testing.T) {
	unsealed, err := unix.MemfdCreate("unsealed", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(unsealed)
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for _, fd := range []int{unsealed, int(file.Fd())} {
		if err := unix.Ftruncate(fd, int64(page)); err != nil {
			t.Fatal(err)
		}
	}
	sealed, err := NewShared(page)
	if err != nil {
		t.Fatal(err)
	}
	defer sealed.Close()
	for _, c := range []struct {
		name  string
		fd, n int
		ok    bool
	}{
		{"a sealed memfd", int(sealed.Fd()), page, true},
		{"more than it has", int(sealed.Fd()), page + 1, false},
		{"none of it", int(sealed.Fd()), 0, false},
		{"an unsealed memfd", unsealed, page, false},
		{"a file", int(file.Fd()), page, false},
	} {
		m, err := MapShared(c.fd, c.n, true)
		if err == nil {
			m.Free()
		}
		if (err == nil) != c.ok {
			t.Errorf("%s: got %v", c.name, err)
		}
	}
}

func TestMapSharedRefusesPagesFromThePool(t *testing.T) {
	fd, err := unix.MemfdCreate("pooled", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING|unix.MFD_HUGETLB)
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("this kernel has no hugetlbfs: %v", err)
	}
	defer unix.Close(fd)
	if err = unix.Ftruncate(fd, 1<<30); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	}
	if err == nil {
		_, err = MapShared(fd, page, true)
	}
	if err == nil || !strings.Contains(err.Error(), "not a sealed memfd") {
		t.Errorf("got %v", err)
	}
}
