package scratch

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/malformed"
)

const limit = 1 << 16

// startServer returns a server, and a function that dials it.
func startServer(t testing.TB, other func(context.Context, yonder.Message) bool) (*Server, func(testing.TB) *yonder.Peer) {
	open := func(listen string) *yonder.Node {
		n, err := yonder.Open(yonder.Config{Listen: listen, Key: []byte("c41f7a20e95b8d36a0f2"), Transports: []string{"tcp"}, Encrypt: true})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { n.Close() })
		return n
	}
	s := &Server{Limit: limit, Dir: t.TempDir(), Intercept: other, Node: open("127.0.0.1:0")}
	near := open("")
	s.Runner = func(_ context.Context, _ *Server, _ *yonder.Peer, job json.RawMessage) (json.RawMessage, error) {
		return job, nil
	}
	go s.Serve(t.Context())
	return s, func(t testing.TB) *yonder.Peer {
		p, err := near.Dial(t.Context(), s.Node.Addr())
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
}

func (s *Server) onLoan() (lent, held int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.clients {
		for _, r := range c.regions {
			held += r.Size()
		}
	}
	return s.lent, held
}

// Each line is a call, which must be answered.
func FuzzServer(f *testing.F) {
	f.Add([]byte(`{"kind":"alloc","size":40000}` + "\n" + `{"kind":"register","size":40000}` + "\n" + `{"kind":"file","size":1}`))
	f.Add([]byte(`{"release":"` + yonder.Handle{}.String() + `","echo":true}` + "\n" + `{"run":[1]}` + "\n" + `{"size":1,"sync_ns":-1}`))
	f.Add([]byte(`{"kind":"register","size":-9223372036854775808}`))
	s, dial := startServer(f, nil)
	p := dial(f)
	f.Fuzz(func(t *testing.T, lines []byte) {
		var loans []yonder.Handle
		for line := range bytes.Lines(lines[:min(len(lines), 1<<16)]) {
			var req request
			_ = json.Unmarshal(line, &req)
			if req.Sync > time.Millisecond && req.Sync <= maxSyncTime {
				continue
			}
			var rep reply
			if text, err := p.Call(t.Context(), line); err != nil || json.Unmarshal(text, &rep) != nil {
				t.Fatalf("the reply is %q, %v", text, err)
			}
			malformed.Printable(t, rep.Error)
			if rep.Handle != (yonder.Handle{}) {
				loans = append(loans, rep.Handle)
			}
			if lent, held := s.onLoan(); lent != held || lent > limit {
				t.Fatalf("it counts %d bytes on loan, and holds %d", lent, held)
			}
		}
		for _, h := range loans {
			_ = (&Loan{peer: p, handle: h}).Release(t.Context())
		}
		left, _ := os.ReadDir(s.Dir)
		if lent, _ := s.onLoan(); lent != 0 || len(left) > 0 {
			t.Fatalf("%d bytes are still on loan, and these files are left: %v", lent, left)
		}
	})
}

func TestAnErrorThatQuotesALongRequestStillFitsAReply(t *testing.T) {
	_, dial := startServer(t, nil)
	if _, err := Borrow(t.Context(), dial(t), Kind(strings.Repeat("\x7f", 1<<19)), 1); err == nil || !strings.Contains(err.Error(), "no memory of the kind") {
		t.Errorf("got %.300v", err)
	}
}

func TestTimingsOfTheDiskEndWithTheirClient(t *testing.T) {
	var heard sync.WaitGroup
	heard.Add(maxCalls)
	_, dial := startServer(t, func(_ context.Context, m yonder.Message) bool {
		if bytes.Contains(m.Data, []byte("sync")) {
			heard.Done()
		}
		return false
	})
	gone := dial(t)
	for range maxCalls {
		go LocalSync(t.Context(), gone, 4096, maxSyncTime)
	}
	heard.Wait()
	gone.Close()
	if _, err := CPU(t.Context(), dial(t)); err != nil {
		t.Error(err)
	}
}
