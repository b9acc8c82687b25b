package engine_test

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

type slowRester struct{ *pipe }

func (slowRester) Rest() { time.Sleep(time.Millisecond) }

// Nothing on the stream tells a responder that its flush has ended.
func TestAFlushThatEndsWhileItsLaneRestsIsAnswered(t *testing.T) {
	p := &pipe{}
	o := start(t, &transport.Conn{Streams: []transport.Stream{&pipe{}, slowRester{p}, &pipe{}, &pipe{}}})
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, make([]byte, 8), 0o600); err != nil {
		t.Fatal(err)
	}
	m, err := memory.MapFile(path, true)
	if err == nil {
		_, err = o.regions.Add(1, m, access.All)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer o.regions.Close()
	var resting sync.WaitGroup
	var done atomic.Bool
	defer resting.Wait()
	defer done.Store(true)
	resting.Go(func() {
		for !done.Load() {
			o.Rest()
		}
	})
	for range 100 {
		p.ask(t, wire.Frame{Kind: wire.Persist, Count: 1, Size: wire.PersistSize, Region: 1}, []uint64{0}, wire.Bytes([]uint64{8, 1}))
	}
}
