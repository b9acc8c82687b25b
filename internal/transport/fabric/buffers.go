package fabric

import (
	"fmt"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

const (
	// A large buffer holds a provider's largest message, within these limits.
	smallBuffer, maxBuffer = 1 << 10, 64 << 10
	// A pool grows by a slab at a time, and never shrinks.
	slabBuffers  = 16
	maxPoolBytes = 128 << 20
)

var errPoolFull = fmt.Errorf("all of its %d MiB of buffers are in use", maxPoolBytes>>20)

// bufferPool hands out registered buffers of one size, for messages.
type bufferPool struct {
	unused []buffer
	slabs  [][]byte
}

// A buffer belongs to a pool. The zero buffer is none.
type buffer struct {
	bytes      []byte
	descriptor uintptr
	pool       *bufferPool
}

// takeBuffer returns one of at least n bytes.
func (s *scope) takeBuffer(n int) (buffer, error) {
	pool, size, count := &s.large, s.fabric.offer.MaxMessage, slabBuffers
	if n <= smallBuffer {
		pool, size, count = &s.small, smallBuffer, 8*slabBuffers
	}
	if len(pool.unused) == 0 {
		if err := s.grow(pool, size, count); err != nil {
			return buffer{}, err
		}
	}
	last := len(pool.unused) - 1
	taken := pool.unused[last]
	pool.unused = pool.unused[:last]
	return taken, nil
}

func (s *scope) grow(pool *bufferPool, size, count int) error {
	if (len(pool.slabs)+1)*size*count > maxPoolBytes {
		return errPoolFull
	}
	flags := uint64(ofi.LocalSend | ofi.LocalRecv)
	if s.fabric.hasRMA() {
		flags |= ofi.LocalRead // for the read that confirms a write
	}
	slab := make([]byte, size*count)
	mr, err := s.register(slab, flags)
	if err != nil {
		return err
	}
	s.keep(mr)
	pool.slabs = append(pool.slabs, slab)
	for i := range count {
		pool.unused = append(pool.unused, buffer{slab[i*size:][:size:size], mr.Descriptor, pool})
	}
	return nil
}
