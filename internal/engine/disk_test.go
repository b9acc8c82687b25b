package engine_test

import (
	"bytes"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/memory"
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
	file, err := memory.CreateFile(filepath.Join(t.TempDir(), "file"), 4096)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Free()
	if !file.Stalls() {
		t.Skip("the temporary folder is not on a disk")
	}
	copy(file.Bytes, "the file")
	p := &bufferingPipe{}
	o := start(t, &transport.Conn{Streams: []transport.Stream{p, &pipe{}, &pipe{}, &pipe{}}})
	o.add(t, 1, []byte("earlier!"), access.Read)
	if _, err := o.regions.Add(2, file, access.Read); err != nil {
		t.Fatal(err)
	}
	// With every turn at the device taken, the next access waits.
	cancelled := make(chan struct{})
	close(cancelled)
	turns := 0
	for file.BeginAccess(false, cancelled) {
		turns++
	}
	read := func(region uint64) []byte {
		return append(wire.Frame{Kind: wire.Read, Count: 1, Size: 8, Region: region}.Append(nil), make([]byte, 8)...)
	}
	trailer := make([]byte, wire.TrailerSize(1))
	want := int64(8 + len(trailer))
	p.send(slices.Concat(read(1), read(2)))
	eventually(t, "the earlier reply has left", func() bool { return p.flushed.Load() >= want })
	if got := p.flushed.Load(); got != want {
		t.Errorf("%d bytes have left, want %d", got, want)
	}

	for range turns {
		file.EndAccess(false)
	}
	replies := slices.Concat([]byte("earlier!"), trailer, []byte("the file"), trailer)
	eventually(t, "both replies are out", func() bool { return bytes.Equal(p.output(), replies) })
}
