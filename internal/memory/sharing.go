package memory

import (
	"os"
	"sync"
)

// sharing is an allocation's life among the processes of a host.
type sharing struct {
	release func()

	mu        sync.Mutex
	stamp     *Memory // the owner's, which tells importers that the region has closed
	importers int
	freed     bool

	view *View // an importer's, of the stamp
}

// Shareable reports whether m is a whole allocation of a GPU's.
func (m *Memory) Shareable() bool { return m.sharing.release != nil }

// Lend returns descriptors for Imported. The allocation is freed only once the process that gets them has
// closed them or died, since CUDA does not allow it sooner. The caller closes its own lease once that is sent.
func (m *Memory) Lend(id uint64) (stamp int, lease *os.File, err error) {
	s := &m.sharing
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stamp == nil {
		if s.stamp, err = alloc(stampSize, id, false); err != nil { // A session's heartbeats wait for this.
			return -1, nil, err
		}
	}
	if stamp, err = s.stamp.Descriptor(); err != nil {
		return -1, nil, err
	}
	watch, lease, err := os.Pipe()
	if err != nil {
		return -1, nil, err
	}
	s.importers++
	go func() {
		_, _ = watch.Read(make([]byte, 1))
		watch.Close()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.importers--; s.importers == 0 && s.freed {
			s.release()
		}
	}()
	return stamp, lease, nil
}

const stampSize = 8

// Imported ties memory from ImportGPU to its owner's stamp, and takes the lease over.
func (m *Memory) Imported(id uint64, stamp int, lease *os.File) (err error) {
	s, unmap := &m.sharing, m.sharing.release
	s.release = func() { unmap(); lease.Close() }
	s.view, err = NewView(stamp, id, stampSize, false)
	return err
}

// Live reports false once the owner of imported memory has closed it.
func (m *Memory) Live() bool { return m.sharing.view == nil || m.sharing.view.Live() }

func (s *sharing) free() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stamp != nil {
		s.stamp.Free()
	}
	if s.freed = true; s.importers == 0 && s.release != nil {
		s.release()
	}
}
