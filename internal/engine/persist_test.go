package engine_test

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/transport/direct"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// take returns the next n bytes that the engine sends.
func (p *pipe) take(t *testing.T, n int) (b []byte) {
	t.Helper()
	for deadline := time.Now().Add(patience); len(b) < n; time.Sleep(50 * time.Microsecond) {
		p.mu.Lock()
		b = append(b, p.out.Next(n-len(b))...)
		p.mu.Unlock()
		if time.Now().After(deadline) {
			t.Fatalf("it has sent %d bytes, and not %d", len(b), n)
		}
	}
	return b
}

func startWithAllPipes(t *testing.T) (o *owner, theirs, mine *pipe) {
	conn := &transport.Conn{Streams: []transport.Stream{&pipe{}, &pipe{}, &pipe{}, &pipe{}}}
	return start(t, conn), conn.Streams[transport.SmallLane].(*pipe), conn.Streams[transport.Lanes+transport.SmallLane].(*pipe)
}

func TestAPromiseAndItsOutcomeMayComeInEitherOrder(t *testing.T) {
	for _, steps := range [][]string{{"promise", "tell"}, {"tell", "promise"}, {"promise", "close"}, {"tell", "close"}} {
		o, theirs, mine := startWithAllPipes(t)
		finished := make(chan error, 1)
		b := &transport.Batch{Kind: wire.Persist, Size: 8, Region: 1, Offs: []uint64{0}, Data: wire.Bytes([]uint64{8})}
		b.Finished = func() { finished <- b.Err }
		o.Post(b).Wake()
		id, want := wire.Words(mine.take(t, wire.MinRequest+wire.PersistSize))[4], error(syscall.EIO)
		for _, step := range steps {
			if len(finished) > 0 {
				t.Fatalf("%v: it finished before %s", steps, step)
			}
			var outcome wire.Outcome
			switch trailer := wire.Trailer(outcome[:wire.TrailerSize(1)]); step {
			case "promise":
				trailer.Fail(0, wire.Flushing)
				mine.send(trailer)
				for awaited := true; awaited; awaited = o.Waiting(transport.SmallLane).Awaited {
					time.Sleep(50 * time.Microsecond)
				}
			case "tell":
				trailer.Fail(0, wire.Storage)
				trailer.SetErrno(syscall.EIO)
				for _, id := range []uint64{id + 1, id} {
					theirs.ask(t, wire.Frame{Kind: wire.Persisted, Count: 1, Size: 8}, []uint64{id}, outcome[:])
				}
			case "close":
				want = errs.ErrPeerLost
				o.Close(want)
			}
		}
		if err := <-finished; !errors.Is(err, want) {
			t.Errorf("%v: got %v", steps, err)
		}
	}
}

func TestAPeerThatTakesNoOutcomesIsPromisedNoMore(t *testing.T) {
	o, theirs, _ := startWithAllPipes(t)
	m := memory.OnFile(file.Simulated(make([]byte, 64), diag.Storage{Method: diag.Msync}, nil))
	if _, err := o.regions.Add(1, m, access.Write); err != nil {
		t.Fatal(err)
	}
	const limit, size = 16384, wire.TrailerHead + 1
	request := slices.Concat(wire.Frame{Kind: wire.Persist, Count: 1, Size: wire.PersistSize, Region: 1}.Append(nil), wire.Bytes([]uint64{0, 8, 1}))
	theirs.send(bytes.Repeat(request, 4*limit))
	statuses := map[wire.Status]int{} // Some flushes end before the next request is read.
	for reply := range slices.Chunk(theirs.take(t, 4*limit*size), size) {
		statuses[wire.Status(reply[0])]++
	}
	if statuses[wire.Flushing] != limit || statuses[wire.TooManyFlushes] == 0 {
		t.Errorf("got these numbers of each status: %v", statuses)
	}
}

func TestWhatTheCPUStoresForAPeerIsWrittenThroughBeforeItIsComplete(t *testing.T) {
	o, p, _ := startWithAllPipes(t)
	var mu sync.Mutex
	m, medium := memory.Borrow(make([]byte, 1<<20)), make([]byte, 1<<20)
	m.WriteThrough = func(b []byte) bool {
		mu.Lock()
		defer mu.Unlock()
		copy(medium[cap(m.Bytes)-cap(b):], b)
		return true
	}
	r, err := o.regions.Add(1, m, access.All)
	if err != nil {
		t.Fatal(err)
	}
	offs, fill := []uint64{64, 500 << 10}, byte(0)
	for _, f := range []wire.Frame{{Kind: wire.Write, Size: 8}, {Kind: wire.Write, Size: 100 << 10}, {Kind: wire.Add, Size: 8}} {
		for _, own := range []bool{false, true} {
			f.Count, f.Region, fill = len(offs), 1, fill+1
			payload, before := bytes.Repeat([]byte{fill}, f.Sends()), bytes.Clone(medium)
			b := &transport.Batch{Kind: f.Kind, Size: f.Size, Offs: offs, Data: payload, Finished: func() {}}
			if f.Size > transport.MaxPacked {
				b.Data, b.Bufs = nil, slices.Collect(slices.Chunk(payload, f.Size))
			}
			if own {
				direct.ToRegion(r).Post(b)
			} else {
				p.ask(t, f, offs, payload)
			}
			mu.Lock()
			if bytes.Equal(medium, before) || !bytes.Equal(medium, m.Bytes) {
				t.Errorf("%+v, by the owner: %v: some of it is only in the cache", f, own)
			}
			mu.Unlock()
		}
	}
}
