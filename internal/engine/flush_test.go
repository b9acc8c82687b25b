package engine

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A slowRester holds its lane's lock for long while it frees memory.
type slowRester struct{ *pipe }

func (slowRester) FreeIdleBuffers() { time.Sleep(time.Millisecond) }

// Nothing on the stream tells a responder that its flush has ended.
func TestAFlushThatEndsWhileItsLaneFreesMemoryIsAnswered(t *testing.T) {
	p := &pipe{}
	o := start(t, &transport.Conn{Streams: []transport.Stream{&pipe{}, slowRester{p}, &pipe{}, &pipe{}}})
	path := filepath.Join(t.TempDir(), "file")
	assert.OK(t, os.WriteFile(path, make([]byte, 8), 0o600))
	o.add(t, 1, assert.Must(memory.MapFile(path, true))(t), access.All)
	defer o.regions.Close()
	var resting sync.WaitGroup
	var done atomic.Bool
	defer resting.Wait()
	defer done.Store(true)
	resting.Go(func() {
		for !done.Load() {
			o.FreeIdleBuffers()
		}
	})
	for range long.Choose(20, 100) {
		p.ask(t, wire.Frame{Kind: wire.Persist, Count: 1, Size: wire.PersistSize, Region: 1}, []uint64{0}, wire.Bytes([]uint64{8, 1}))
	}
}

func TestAPeerThatTakesNoOutcomesIsPromisedNoMore(t *testing.T) {
	o, theirs, _ := startOnPipes(t, transport.SmallLane)
	m := memory.OnFile(file.Simulated(make([]byte, 64), diag.Storage{Method: diag.Msync}, nil))
	o.add(t, 1, m, access.Write)
	const limit, size = 16384, wire.TrailerHead + 1
	persist := request(wire.Persist, wire.PersistSize, 1, wire.Bytes([]uint64{8, 1}), 0)
	theirs.send(bytes.Repeat(persist, 4*limit))
	statuses := map[wire.Status]int{} // Some flushes end before the next request is read.
	for reply := range slices.Chunk(theirs.take(t, 4*limit*size), size) {
		statuses[wire.Status(reply[0])]++
	}
	if statuses[wire.Flushing] != limit || statuses[wire.TooManyFlushes] == 0 {
		t.Errorf("got these numbers of each status: %v", statuses)
	}
}
