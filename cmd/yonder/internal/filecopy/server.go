package filecopy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// A Server answers the calls of this package.
type Server struct {
	Node *yonder.Node
	// Root is the folder that it serves, or nil.
	Root     *os.Root
	Writable bool
	// Published regions can be read by their names.
	Published map[string]*yonder.Region
	// Mapped has the files behind those, by the same names. A copy does not replace them.
	Mapped map[string]Mapped

	mu      sync.Mutex
	turns   *turns
	stopped bool
	copies  map[*yonder.Peer]*served // with those that wait for their turn
}

// Take reports whether m is for this package, and then answers it. That may take long, so each call needs a goroutine.
func (s *Server) Take(ctx context.Context, m yonder.Message) bool {
	text, ours := bytes.CutPrefix(m.Data, []byte(prefix))
	if !ours || !m.IsCall() {
		return false
	}
	var req request
	var rep reply
	err := json.Unmarshal(text, &req)
	if err == nil {
		rep, err = s.answer(m.From, req)
	}
	if err != nil {
		rep = reply{Error: sanitize.Text(err.Error())} // It may quote more than a reply holds.
	}
	text, _ = json.Marshal(rep)
	_ = m.Reply(ctx, text)
	return true
}

func (s *Server) answer(p *yonder.Peer, req request) (rep reply, err error) {
	if req.Step == get || req.Step == put || req.Step == fill {
		return s.begin(p, req)
	}
	s.mu.Lock()
	c := s.copies[p]
	s.mu.Unlock()
	if c == nil {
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
	errStopping = errors.New("it is stopping")
	errReadOnly = errors.New("it was started without --write")
)

func (s *Server) begin(p *yonder.Peer, req request) (reply, error) {
	c := &served{ended: make(chan struct{})}
	c.ctx, c.drop = context.WithCancelCause(context.Background())
	rep, err := s.start(p, c, req)
	if err != nil {
		s.end(p, c)
	}
	return rep, err
}

// start waits for the copy's turn, and opens it.
func (s *Server) start(p *yonder.Peer, c *served, req request) (rep reply, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := s.enrol(p, c); err != nil {
		return rep, err
	}
	go func() {
		select {
		case <-p.Done():
			s.end(p, c)
		case <-c.ended:
		}
	}()
	turn, err := s.turns.await(c.ctx)
	if err != nil {
		return rep, err
	}
	err = s.admit(c)
	if err == nil {
		rep, err = s.open(c, req)
	}
	if err == nil {
		err = turn.allocate(c.ctx, func() (*yonder.Region, error) {
			return s.Node.Alloc(min(max(rep.Size, 1), slots*chunk), yonder.Read|yonder.Write)
		})
	}
	if err != nil {
		turn.end()
		return rep, err
	}
	c.turn, rep.Staging = turn, turn.staging.Handle()
	return rep, nil
}

func (s *Server) enrol(p *yonder.Peer, c *served) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.turns == nil {
		s.turns, s.copies = newTurns(), map[*yonder.Peer]*served{}
	}
	if s.stopped {
		return errStopping
	}
	if s.copies[p] != nil {
		return errors.New("the connection has a copy under way")
	}
	s.copies[p] = c
	return nil
}

// admit makes c one of the copies that a drain waits for.
func (s *Server) admit(c *served) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return errStopping
	}
	c.admitted = true
	return nil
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
		c.source, err = s.regionSource(region, name)
	case s.Root == nil:
		return rep, fmt.Errorf("it publishes no %.300q, and was started without --dir", name)
	case req.Step == get:
		c.source, err = openSource(s.Root.OpenFile, name, false)
	case !s.Writable:
		return rep, errReadOnly
	default:
		if c.sink, err = openSink(s.Root.OpenFile, name, string(req.Base), req.Size, req.Mode, s.checkDestination); err == nil {
			return reply{Name: []byte(c.sink.name), Size: req.Size}, nil
		}
	}
	if err != nil {
		return rep, err
	}
	return reply{Name: req.Name, Size: c.source.size, Mode: c.source.mode}, nil
}

func (s *Server) end(p *yonder.Peer, c *served) {
	c.drop(errStopping) // It ends a wait or a second reading, which holds the lock.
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

// Drain refuses new and waiting copies, and gives those under way until ctx ends. It then drops the rest.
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
	for _, c := range s.copies {
		if !c.admitted {
			c.drop(errStopping)
		}
	}
	return maps.Clone(s.copies)
}
