package engine

import (
	"bytes"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A bufferingPipe takes every byte, as an encrypted stream with a full socket does, and sends one for each Flush.
type bufferingPipe struct {
	pipe
	flushed atomic.Int64
}

func (p *bufferingPipe) Flush() (held bool, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := int64(p.out.Len())
	p.flushed.Store(min(p.flushed.Load()+1, taken))
	return p.flushed.Load() < taken, nil
}

func TestWhatAStreamHoldsLeavesWhileAnAccessWaits(t *testing.T) {
	file := assert.Must(memory.CreateFile(filepath.Join(t.TempDir(), "file"), 4096))(t)
	defer file.Free()
	if !file.Stalls() {
		t.Skip("the temporary folder is not on a disk")
	}
	copy(file.Bytes, "the file")
	p := &bufferingPipe{}
	o := start(t, &transport.Conn{Streams: []transport.Stream{p, &pipe{}, &pipe{}, &pipe{}}})
	o.add(t, 1, memory.Borrow([]byte("earlier!")), access.Read)
	o.add(t, 2, file, access.Read)
	// With every turn at the device taken, the next access waits.
	cancelled := make(chan struct{})
	close(cancelled)
	turns := 0
	for file.BeginAccess(false, cancelled) {
		turns++
	}
	trailer := make([]byte, wire.TrailerSize(1))
	want := int64(8 + len(trailer))
	p.send(slices.Concat(request(wire.Read, 8, 1, nil, 0), request(wire.Read, 8, 2, nil, 0)))
	assert.Eventually(t, "the earlier reply has left", func() bool { return p.flushed.Load() >= want })
	assert.Equal(t, "bytes that have left", p.flushed.Load(), want)

	for range turns {
		file.EndAccess(false)
	}
	replies := slices.Concat([]byte("earlier!"), trailer, []byte("the file"), trailer)
	assert.Eventually(t, "both replies are out", func() bool { return bytes.Equal(p.output(), replies) })
}
