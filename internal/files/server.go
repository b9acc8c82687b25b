package files

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"sync"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/finding"
)

// maxCopies limits the copies that a server has under way.
const maxCopies = 32

// A Server answers the calls of this package.
type Server struct {
	Node *yonder.Node
	// Root is the folder that it serves, or nil.
	Root     *os.Root
	Writable bool
	// Published regions can be read by their names.
	Published map[string]*yonder.Region
	// Mapped are the files behind those, which a copy does not replace.
	Mapped []fs.FileInfo

	once    sync.Once
	turns   chan struct{}
	stopped bool
	mu      sync.Mutex
	copies  map[*yonder.Peer]*served
}

// Take reports whether m is for this package, and then answers it in the background.
func (s *Server) Take(ctx context.Context, m yonder.Message) bool {
	text, ours := bytes.CutPrefix(m.Data, []byte(prefix))
	if !ours || !m.IsCall() {
		return false
	}
	s.once.Do(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.turns, s.copies = make(chan struct{}, maxCopies*slots), map[*yonder.Peer]*served{}
	})
	s.turns <- struct{}{}
	go func() {
		defer func() { <-s.turns }()
		var req request
		var rep reply
		err := json.Unmarshal(text, &req)
		if err == nil {
			rep, err = s.answer(m.From, req)
		}
		if err != nil {
			rep = reply{Error: finding.Text(err.Error())} // It may quote more than a reply holds.
		}
		text, _ := json.Marshal(rep)
		_ = m.Reply(ctx, text)
	}()
	return true
}

func (s *Server) answer(p *yonder.Peer, req request) (rep reply, err error) {
	if req.Step == get || req.Step == put || req.Step == fill {
		return s.begin(p, req)
	}
	s.mu.Lock()
	c := s.copies[p]
	if s.mu.Unlock(); c == nil {
		return rep, errNoCopy
	}
	switch req.Step {
	case pass:
		return rep, c.pass(req)
	case finish:
		defer s.end(p, c)
		return c.finish(req.Sum)
	}
	return rep, fmt.Errorf("it knows no step %.40q", req.Step)
}

var (
	errNoCopy   = errors.New("no copy is under way")
	errReadOnly = errors.New("it was started without --write")
)

func (s *Server) begin(p *yonder.Peer, req request) (rep reply, err error) {
	c := &served{ended: make(chan struct{})}
	c.mu.Lock()
	s.mu.Lock()
	if s.stopped {
		err = errors.New("it is stopping")
	} else if s.copies[p] != nil {
		err = errors.New("the connection has a copy under way")
	} else if len(s.copies) >= maxCopies {
		err = fmt.Errorf("it has %d copies under way, which is its limit", maxCopies)
	} else {
		s.copies[p] = c
	}
	if s.mu.Unlock(); err != nil {
		return rep, err
	}
	if rep, err = s.open(c, req); err == nil {
		c.staging, err = s.Node.Alloc(min(max(rep.Size, 1), slots*chunk), yonder.Read|yonder.Write)
	}
	if err == nil {
		rep.Staging = c.staging.Handle()
	}
	if c.mu.Unlock(); err != nil {
		s.end(p, c)
		return rep, err
	}
	go func() {
		select {
		case <-p.Done():
			s.end(p, c)
		case <-c.ended:
		}
	}()
	return rep, nil
}

func (s *Server) open(c *served, req request) (rep reply, err error) {
	name := string(req.Name)
	switch region := s.Published[name]; {
	case len(name)+len(req.Base) > maxName:
		return rep, fmt.Errorf("a name has at most %d bytes", maxName)
	case region != nil && req.Step == put:
		return rep, fmt.Errorf("%q is a published region, which a copy could not replace in one step; see --in-place", name)
	case req.Step != get && req.Size < 0:
		return rep, errors.New("the size is negative")
	case req.Step == fill && region == nil:
		return rep, fmt.Errorf("it publishes no %.300q, which is what --in-place overwrites", name)
	case req.Step == fill && !s.Writable:
		return rep, errReadOnly
	case req.Step == fill:
		c.sink, err = regionSink(region, name, req.Size)
		return reply{Name: req.Name, Size: req.Size}, err
	case region != nil:
		c.source = regionSource(region, name)
	case s.Root == nil:
		return rep, fmt.Errorf("it publishes no %.300q, and was started without --dir", name)
	case req.Step == get:
		c.source, err = openSource(s.Root.OpenFile, name, false)
	case !s.Writable:
		return rep, errReadOnly
	default:
		if c.sink, err = openSink(s.Root.OpenFile, name, string(req.Base), req.Size, req.Mode, s.Mapped...); err == nil {
			return reply{Name: []byte(c.sink.name), Size: req.Size}, nil
		}
	}
	if err != nil {
		return rep, err
	}
	return reply{Name: req.Name, Size: c.source.size, Mode: c.source.mode}, nil
}

func (s *Server) end(p *yonder.Peer, c *served) {
	c.mu.Lock()
	c.release()
	c.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.copies[p] == c {
		delete(s.copies, p)
		close(c.ended)
	}
}

// Drain refuses new copies, and gives those under way until ctx ends. It then drops the rest.
func (s *Server) Drain(ctx context.Context) {
	defer s.Stop()
	for _, c := range s.refuseMore() {
		select {
		case <-c.ended:
		case <-ctx.Done():
		}
	}
}

// Stop drops the copies that are under way, so that the node can be closed.
func (s *Server) Stop() {
	for p, c := range s.refuseMore() {
		s.end(p, c)
	}
}

func (s *Server) refuseMore() (underWay map[*yonder.Peer]*served) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	return maps.Clone(s.copies)
}
