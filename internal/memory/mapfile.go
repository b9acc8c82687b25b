package memory

import (
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
)

// MapFile maps the whole of a file, a block device or a DAX device.
func MapFile(path string, writable bool) (*Memory, error) {
	m := &Memory{ReadOnly: !writable}
	return m.adopt(file.Open(path, writable, m.mapFile))
}

// CreateFile is MapFile for a new file of size bytes of zeros.
func CreateFile(path string, size int64) (*Memory, error) {
	m := new(Memory)
	return m.adopt(file.Create(path, size, m.mapFile))
}

// OnFile wraps a file that needs no mapping, as the simulation's do not.
func OnFile(f *file.File) *Memory {
	m, _ := new(Memory).adopt(f, nil)
	return m
}

// mapFile is the file.Mapper of m.
func (m *Memory) mapFile(fd, size, align, flags int) (b []byte, err error) {
	m.mapping, b, err = mapAligned(fd, size, align, !m.ReadOnly, flags)
	return b, err
}

// adopt makes m the memory of a file that has just been opened, or frees m if that has failed.
func (m *Memory) adopt(f *file.File, err error) (*Memory, error) {
	m.Medium = Mapped
	if err != nil {
		m.Free()
		return nil, err
	}
	if f.Storage.Medium == file.DevDAX {
		m.Medium = Device
	}
	m.File = f
	m.Bytes = f.Bytes
	m.Storage = f.Storage
	m.Disk = f.Disk
	m.Backing = f.Backing
	return m, nil
}

// Present returns how many of the bytes still exist, which is fewer than all once a file has been truncated.
func (m *Memory) Present() int64 {
	if m.File == nil {
		return int64(len(m.Bytes))
	}
	return m.File.Present()
}

// TrustNIC takes the owner's word that a NIC's writes reach the persistence domain, if there is one.
// Peers then persist without asking, and so what the CPU stores for them is flushed at once.
func (m *Memory) TrustNIC() {
	m.NICDurable = m.Storage.Domain != ""
	if m.Storage.Domain == host.MemoryController {
		m.WriteThrough = memops.FlushCached
	}
}
