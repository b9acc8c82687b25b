package scratch

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/measure"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// maxCalls limits the requests of one client that a server works on at once. The commands make far fewer.
// The limit is not shared, so that a client whose requests take long keeps no other waiting.
const maxCalls = 64

// A Server answers the requests of this package.
type Server struct {
	Node *yonder.Node
	// Limit is how many bytes may be on loan together.
	Limit int64
	// Dir is where scratch files are made, or "" for the temporary folder.
	Dir string
	// Intercept, if set, sees each call first, in the call's own goroutine, and reports whether it has answered it.
	Intercept func(context.Context, yonder.Message) bool
	// Runner carries out the jobs that clients pass to Run.
	Runner func(ctx context.Context, s *Server, p *yonder.Peer, job json.RawMessage) (json.RawMessage, error)

	timing sync.Mutex // lets one measurement of the disk run at a time, since its buffer is not counted as a loan

	mu       sync.Mutex
	lent     int64
	returned chan struct{} // closed, and made anew, when a loan ends
	clients  map[*yonder.Peer]*client
}

type client struct {
	ctx        context.Context // ends with the connection
	disconnect func()          // closes the connection, in the background
	calls      chan struct{}   // holds one element for each call that is under way
	timing     sync.Mutex      // lets only one of the client's calls wait for Server.timing
	held       int64           // the bytes that it has on loan
	regions    map[yonder.Handle]*yonder.Region
	digest     [sha256.Size]byte
}

// Serve takes all of the node's messages, until ctx ends or the node is closed.
func (s *Server) Serve(ctx context.Context) {
	s.clients = map[*yonder.Peer]*client{}
	s.returned = make(chan struct{})
	for {
		m, err := s.Node.Receive(ctx)
		if err != nil {
			return
		}
		c := s.client(ctx, m.From)
		if !m.IsCall() {
			digest := sha256.Sum256(m.Data)
			s.mu.Lock()
			c.digest = digest
			s.mu.Unlock()
			continue
		}
		select {
		case c.calls <- struct{}{}:
			go s.handle(ctx, c, m)
		default:
			c.disconnect()
		}
	}
}

func (s *Server) handle(ctx context.Context, c *client, m yonder.Message) {
	defer func() { <-c.calls }()
	if s.Intercept != nil && s.Intercept(ctx, m) {
		return
	}
	rep, err := s.answer(c, m)
	rep.CPU = measure.ProcessTime()
	if err != nil {
		rep.Error = sanitize.Text(err.Error()) // This also shortens an error that quotes a long request.
	}
	text, _ := json.Marshal(rep)
	_ = m.Reply(ctx, text)
}

// client returns p's state, and makes it if p is new. The client's loans end when it disconnects.
func (s *Server) client(ctx context.Context, p *yonder.Peer) *client {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.clients[p]; c != nil {
		return c
	}
	ctx, cancel := context.WithCancel(ctx)
	c := &client{ctx: ctx, calls: make(chan struct{}, maxCalls), regions: map[yonder.Handle]*yonder.Region{}}
	c.disconnect = sync.OnceFunc(func() { go p.Close() })
	s.clients[p] = c
	go func() {
		<-p.Done()
		cancel()
		s.mu.Lock()
		delete(s.clients, p)
		loans := slices.Collect(maps.Keys(c.regions))
		s.mu.Unlock()
		for _, h := range loans {
			s.release(c, h)
		}
	}()
	return c
}

func (s *Server) answer(c *client, m yonder.Message) (rep reply, err error) {
	var req request
	if err := json.Unmarshal(m.Data, &req); err != nil {
		return rep, errors.New("this server answers only `yonder check`, `bench` and `cp`")
	}
	if req.Run != nil {
		rep.Result, err = s.Runner(c.ctx, s, m.From, req.Run)
		return rep, err
	}
	if req.Sync != 0 {
		if req.Size > s.Limit {
			return rep, fmt.Errorf("the write is larger than the server's --scratch limit of %d", s.Limit)
		}
		c.timing.Lock()
		defer c.timing.Unlock()
		s.timing.Lock()
		defer s.timing.Unlock()
		rep.Sync, err = timeSyncs(c.ctx, s.Dir, req.Size, req.Sync)
		return rep, err
	}
	if req.Kind != "" {
		r, err := s.Lend(m.From, req.Kind, req.Size)
		if err == nil {
			rep.Handle = r.Handle()
		}
		return rep, err
	}
	if req.Release != nil {
		s.Return(m.From, *req.Release)
	}
	if req.Echo {
		s.mu.Lock()
		defer s.mu.Unlock()
		rep.Digest = append(rep.Digest, c.digest[:]...)
	}
	return rep, nil
}
