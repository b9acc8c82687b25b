package scratch

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/cmd/yonder/internal/rpc"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/golden"
	"github.com/yonder-rdma/yonder/internal/test/malformed"
)

const limit = 1 << 16

// A server is a lender and its node.
type server struct {
	*Lender
	node *yonder.Node
	near *yonder.Node // the clients' node
}

func startServer(t testing.TB) server {
	config := yonder.Config{Listen: "127.0.0.1:0", Key: []byte(rand.Text()), Transports: []string{"tcp"}, Encrypt: true}
	s := server{NewLender(limit, t.TempDir()), assert.Must(yonder.Open(config))(t), assert.Must(yonder.Open(config))(t)}
	t.Cleanup(func() {
		s.near.Close()
		s.node.Close()
	})
	go rpc.Serve(t.Context(), s.node, func(c *rpc.Conn) { s.Accept(c) })
	return s
}

func (s server) dial(t testing.TB) *yonder.Peer {
	return assert.Must(s.near.Dial(t.Context(), s.node.Addr()))(t)
}

func (s server) onLoan() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lent
}

// Each client takes a second loan while it has the first, as a bench in both directions does.
func TestBorrowersWaitForEachOther(t *testing.T) {
	s := startServer(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var clients sync.WaitGroup
	for range 12 {
		p := s.dial(t)
		clients.Go(func() {
			defer p.Close()
			for range 2 {
				if _, err := Borrow(ctx, p, Register, limit/2); err != nil || s.onLoan() > limit {
					t.Errorf("%d bytes are on loan, and the error is %v", s.onLoan(), err)
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	clients.Wait()
}

func TestALoanThatCannotComeIsRefused(t *testing.T) {
	s := startServer(t)
	s.maxWait = 20 * time.Millisecond
	holder := s.dial(t)
	assert.Must(Borrow(t.Context(), holder, Register, limit))(t)
	for p, waits := range map[*yonder.Peer]bool{holder: false, s.dial(t): true} {
		_, err := Borrow(t.Context(), p, Register, 8)
		assert.ErrorSays(t, err, "cannot lend")
		assert.Equal(t, "whether it waited", strings.Contains(err.Error(), "no loan has ended"), waits)
	}
}

func TestAScratchFileNeverHasANameThatOthersCanReach(t *testing.T) {
	s := startServer(t)
	events := assert.Must(unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK))(t)
	defer unix.Close(events)
	assert.Must(unix.InotifyAddWatch(events, s.dir, unix.IN_CREATE))(t)
	assert.Must(Make(s.node, File, s.dir, 8))(t)
	event := make([]byte, 4096)
	assert.Must(unix.Read(events, event))(t)
	if binary.NativeEndian.Uint32(event[4:])&unix.IN_ISDIR == 0 {
		t.Error("the file was made in the shared folder itself")
	}
}

func TestAnErrorThatQuotesALongRequestStillFitsAReply(t *testing.T) {
	_, err := Borrow(t.Context(), startServer(t).dial(t), Kind(strings.Repeat("\x7f", 1<<19)), 1)
	assert.ErrorSays(t, err, "no memory of the kind")
}

func TestTimingsOfTheDiskEndWithTheirClient(t *testing.T) {
	s := startServer(t)
	gone := s.dial(t)
	for range rpc.MaxCalls {
		go LocalSync.Call(t.Context(), gone, SyncRequest{4096, maxSyncTime})
	}
	assert.Eventually(t, "a timing begins", func() bool {
		idle := s.timing.TryLock()
		if idle {
			s.timing.Unlock()
		}
		return !idle
	})
	gone.Close()
	ctx, cancel := context.WithTimeout(t.Context(), maxSyncTime/2)
	defer cancel()
	assert.Must(LocalSync.Call(ctx, s.dial(t), SyncRequest{4096, time.Millisecond}))(t)
}

func TestALoanKeepsItsProtocol(t *testing.T) {
	golden.JSON[loanRequest](t, `{"kind":"alloc","size":1}`)
	golden.JSON[SyncRequest](t, `{"size":1,"time_ns":2}`)
	assert.Equal(t, "the kinds", fmt.Sprint([]Kind{Alloc, Register, File, NICAtomics, GPU}), "[alloc register file nic-atomics gpu]")
}

// Each line is a call, which must be answered.
func FuzzServer(f *testing.F) {
	f.Add([]byte(`borrow {"kind":"alloc","size":40000}` + "\n" + `borrow {"kind":"register","size":40000}` + "\n" + `borrow {"kind":"file","size":1}`))
	f.Add([]byte(`release "` + yonder.Handle{}.String() + "\"\ndigest {}\nrun [1]\ncpu 1\n" + `sync {"size":1,"time_ns":-1}`))
	f.Add([]byte(`borrow {"kind":"register","size":-9223372036854775808}`))
	s := startServer(f)
	p := s.dial(f)
	f.Fuzz(func(t *testing.T, lines []byte) {
		var loans []yonder.Handle
		var held int64
		for line := range bytes.Lines(lines[:min(len(lines), 1<<16)]) {
			name, text, _ := bytes.Cut(line, []byte(" "))
			var req SyncRequest // It also has the size of a loan.
			_ = json.Unmarshal(text, &req)
			if req.Time > time.Millisecond && req.Time <= maxSyncTime {
				continue
			}
			var out struct {
				Error string
				Reply json.RawMessage
			}
			assert.OK(t, json.Unmarshal(assert.Must(p.Call(t.Context(), line))(t), &out))
			malformed.Printable(t, out.Error)
			if string(name) == borrow.Name && out.Error == "" {
				var h yonder.Handle
				assert.OK(t, json.Unmarshal(out.Reply, &h))
				loans = append(loans, h)
				held += req.Size
			}
			if lent := s.onLoan(); lent != held || lent > limit || s.node.Stats().Regions != len(loans) {
				t.Fatalf("it counts %d bytes on loan, and has lent %d", lent, held)
			}
		}
		for _, h := range loans {
			assert.Must(release.Call(t.Context(), p, h))(t)
		}
		assert.Equal(t, "bytes on loan", s.onLoan(), 0)
		assert.Equal(t, "files", len(assert.Must(os.ReadDir(s.dir))(t)), 0)
	})
}
