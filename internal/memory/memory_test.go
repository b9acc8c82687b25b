package memory

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestOnlyGosOwnMemoryIsTakenToBeSteady(t *testing.T) {
	mapping, b, err := mapNew(-1, page, false)
	assert.OK(t, err)
	defer unmap(mapping)
	if heap, mapped := Borrow(bytes.Repeat([]byte{1}, 100)[10:]).Steady, Borrow(b).Steady; !heap || mapped {
		t.Errorf("the heap is steady: %v; a read-only mapping is: %v", heap, mapped)
	}
}

func TestOfTheProgramsOwnMemoryOnlyAFileOnADiskStalls(t *testing.T) {
	for _, flags := range []int{unix.MAP_PRIVATE, unix.MAP_SHARED} {
		b := assert.Must(unix.Mmap(-1, 0, page, unix.PROT_READ, flags|unix.MAP_ANONYMOUS))(t)
		defer unix.Munmap(b)
		if Borrow(b).Stalls() {
			t.Errorf("anonymous memory with the flags %#x stalls", flags)
		}
	}
	dir := assert.Must(os.Open(t.TempDir()))(t)
	defer dir.Close()
	mapped := assert.Must(CreateFile(filepath.Join(dir.Name(), "file"), 100))(t)
	defer mapped.Free()
	if stalls := Borrow(mapped.Bytes[10:20]).Stalls(); stalls == file.Volatile(dir) {
		t.Errorf("a file stalls: %v; it is volatile: %v", stalls, file.Volatile(dir))
	}
}

func TestANICIsTrustedOnlyWithinAPersistenceDomain(t *testing.T) {
	for _, domain := range []string{"", host.CPUCache, host.MemoryController} {
		m := &Memory{Storage: diag.Storage{Domain: domain}}
		m.TrustNIC()
		if m.NICDurable != (domain != "") || (m.WriteThrough != nil) != (domain == host.MemoryController) {
			t.Errorf("in the domain %q: trusted %v, writing through %v", domain, m.NICDurable, m.WriteThrough != nil)
		}
	}
}
