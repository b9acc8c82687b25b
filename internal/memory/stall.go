package memory

import (
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// Stalls reports whether touching the memory may wait for a disk. Yonder then touches it only
// through its Copy and Apply, between BeginAccess and EndAccess, and where no other work waits behind it.
func (m *Memory) Stalls() bool { return m.backing != nil }

// Crowded reports whether several accesses to the device of memory that stalls are under way.
func (m *Memory) Crowded(write bool) bool { return m.backing.Crowded(write) }

// BeginAccess waits for a turn at memory that stalls, and reports false if cancel, which may be nil, is closed first.
// Before a write it also waits while the file system is frozen. It needs no pin, so a Close does not wait for it.
func (m *Memory) BeginAccess(write bool, cancel <-chan struct{}) bool {
	if !m.backing.Begin(write, cancel) {
		return false
	}
	if write && m.file != nil {
		m.file.AwaitThaw()
	}
	return true
}

// EndAccess ends a BeginAccess that reported true.
func (m *Memory) EndAccess(write bool) { m.backing.End(write) }

// Copy is memops.Copy where one side lies in m. If m stalls, only the calling goroutine waits.
func (m *Memory) Copy(dst, src []byte) bool {
	if m.Stalls() {
		return memops.CopyBlocking(dst, src)
	}
	return memops.Copy(dst, src)
}

// Apply is memops.Apply where mem lies in m. If m stalls, only the calling goroutine waits.
func (m *Memory) Apply(mem []byte, size int64, f wire.Frame, offs []uint64, in, out []byte, t wire.Trailer) {
	if m.Stalls() {
		memops.ApplyBlocking(mem, size, f, offs, in, out, t)
	} else {
		memops.Apply(mem, size, f, offs, in, out, t)
	}
}
