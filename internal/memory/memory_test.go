package memory

import (
	"bytes"
	"fmt"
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
	assert.Equal(t, "the heap is steady", Borrow(bytes.Repeat([]byte{1}, 100)[10:]).Steady, true)
	assert.Equal(t, "a read-only mapping is steady", Borrow(b).Steady, false)
}

func TestOfTheProgramsOwnMemoryOnlyAFileOnADiskStalls(t *testing.T) {
	for _, flags := range []int{unix.MAP_PRIVATE, unix.MAP_SHARED} {
		b := assert.Must(unix.Mmap(-1, 0, page, unix.PROT_READ, flags|unix.MAP_ANONYMOUS))(t)
		defer unix.Munmap(b)
		assert.Equal(t, fmt.Sprintf("anonymous memory with the flags %#x stalls", flags), Borrow(b).Stalls(), false)
	}
	dir := assert.Must(os.Open(t.TempDir()))(t)
	defer dir.Close()
	mapped := assert.Must(CreateFile(filepath.Join(dir.Name(), "file"), 100))(t)
	defer mapped.Free()
	assert.Equal(t, "a file stalls", Borrow(mapped.Bytes[10:20]).Stalls(), !file.Volatile(dir))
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
