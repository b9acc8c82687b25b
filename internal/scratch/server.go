package scratch

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/finding"
)

// maxCalls limits the requests that a server works on at once.
const maxCalls = 64

// A Server answers the requests of this package.
type Server struct {
	Node *yonder.Node
	// Limit is how many bytes may be on loan together.
	Limit int64
	// Dir is where its files are made, or "" for the usual place.
	Dir string
	// Other, if set, sees each message first, and reports whether it has taken it.
	Other func(context.Context, yonder.Message) bool
	// Runner does a job against the peer that asks for it.
	Runner func(ctx context.Context, s *Server, p *yonder.Peer, job json.RawMessage) (json.RawMessage, error)

	timing sync.Mutex // lets one measurement of the disk run at a time, since its buffer is not counted as a loan

	mu      sync.Mutex
	lent    int64
	clients map[*yonder.Peer]*client
}

type client struct {
	ctx     context.Context // ends with the connection
	regions map[yonder.Handle]*yonder.Region
	digest  [sha256.Size]byte
}

// Serve takes all of the node's messages, until ctx ends or the node is closed.
func (s *Server) Serve(ctx context.Context) {
	s.clients = map[*yonder.Peer]*client{}
	turns := make(chan struct{}, maxCalls)
	for {
		m, err := s.Node.Receive(ctx)
		if err != nil {
			return
		}
		if s.Other != nil && s.Other(ctx, m) {
			continue
		}
		c := s.client(ctx, m.From)
		if !m.IsCall() {
			s.mu.Lock()
			c.digest = sha256.Sum256(m.Data)
			s.mu.Unlock()
			continue
		}
		turns <- struct{}{}
		go func() {
			defer func() { <-turns }()
			rep, err := s.answer(c, m)
			if rep.CPU = ProcessTime(); err != nil {
				rep.Error = finding.Text(err.Error()) // It may quote more than a reply holds.
			}
			text, _ := json.Marshal(rep)
			_ = m.Reply(ctx, text)
		}()
	}
}

func (s *Server) client(ctx context.Context, p *yonder.Peer) *client {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.clients[p]; c != nil {
		return c
	}
	ctx, cancel := context.WithCancel(ctx)
	c := &client{ctx: ctx, regions: map[yonder.Handle]*yonder.Region{}}
	s.clients[p] = c
	go func() {
		<-p.Done()
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.clients, p)
		for h := range c.regions {
			s.release(c, h)
		}
	}()
	return c
}

func (s *Server) release(c *client, h yonder.Handle) {
	if r := c.regions[h]; r != nil {
		r.Close()
		s.lent -= r.Size()
		delete(c.regions, h)
	}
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
			return rep, fmt.Errorf("its --scratch limit is %d", s.Limit)
		}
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

// Lend makes a region that counts against the limit until Return, or until p has gone.
func (s *Server) Lend(p *yonder.Peer, kind Kind, size int64) (*yonder.Region, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.clients[p]
	switch {
	case c == nil:
		return nil, p.Err()
	case size <= 0 || size > s.Limit-s.lent:
		return nil, fmt.Errorf("it cannot lend %d bytes, with %d on loan and a --scratch limit of %d", size, s.lent, s.Limit)
	}
	r, err := Make(s.Node, kind, s.Dir, size)
	if err != nil {
		return nil, err
	}
	s.lent += size
	c.regions[r.Handle()] = r
	return r, nil
}

// Return ends a Lend.
func (s *Server) Return(p *yonder.Peer, h yonder.Handle) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.clients[p]; c != nil {
		s.release(c, h)
	}
}

// ProcessTime returns the processor time that this process has used.
func ProcessTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
