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
	// Root is the folder to serve, or nil.
	Root     *os.Root
	Writable bool
	// Published regions can be read by their names.
	Published map[string]*yonder.Region
	// Mapped has the files behind published regions, under the same names. A copy may not replace them.
	Mapped map[string]Mapped

	mu        sync.Mutex
	admission *admission
	stopped   bool
	copies    map[*yonder.Peer]*session // including those that wait for admission
}

// Handle answers m if it is a step of a copy, and reports whether it was. A step may take long, so each needs its own goroutine.
func (s *Server) Handle(ctx context.Context, m yonder.Message) bool {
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
		rep = reply{Error: sanitize.Text(err.Error())} // This also shortens an error that quotes a long request.
	}
	text, _ = json.Marshal(rep)
	_ = m.Reply(ctx, text)
	return true
}

func (s *Server) answer(p *yonder.Peer, req request) (rep reply, err error) {
	if req.Step == stepGet || req.Step == stepPut || req.Step == stepFill {
		return s.begin(p, req)
	}
	s.mu.Lock()
	c := s.copies[p]
	s.mu.Unlock()
	if c == nil {
		return rep, errNoCopy
	}
	switch req.Step {
	case stepPass:
		return rep, c.pass(req)
	case stepFinish:
		defer s.end(p, c)
		return c.finish(req.Sum)
	}
	return rep, fmt.Errorf("the server knows no step %.40q", req.Step)
}

var (
	errNoCopy   = errors.New("no copy is under way")
	errStopping = errors.New("the server is stopping")
	errReadOnly = errors.New("the server was started without --write")
)

func (s *Server) begin(p *yonder.Peer, req request) (reply, error) {
	c := &session{ended: make(chan struct{})}
	c.ctx, c.drop = context.WithCancelCause(context.Background())
	rep, err := s.start(p, c, req)
	if err != nil {
		s.end(p, c)
	}
	return rep, err
}

// start waits until the copy is admitted, and then opens its file and allocates its staging region.
func (s *Server) start(p *yonder.Peer, c *session, req request) (rep reply, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := s.register(p, c); err != nil {
		return rep, err
	}
	go func() {
		select {
		case <-p.Done():
			s.end(p, c)
		case <-c.ended:
		}
	}()
	ticket, err := s.admission.await(c.ctx)
	if err != nil {
		return rep, err
	}
	err = s.admit(c)
	if err == nil {
		rep, err = s.open(c, req)
	}
	if err == nil {
		err = ticket.allocate(c.ctx, func() (*yonder.Region, error) {
			return s.Node.Alloc(min(max(rep.Size, 1), slots*chunk), yonder.Read|yonder.Write)
		})
	}
	if err != nil {
		ticket.end()
		return rep, err
	}
	c.ticket = ticket
	rep.Staging = ticket.staging.Handle()
	return rep, nil
}

func (s *Server) register(p *yonder.Peer, c *session) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.admission == nil {
		s.admission = newAdmission()
		s.copies = map[*yonder.Peer]*session{}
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
func (s *Server) admit(c *session) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return errStopping
	}
	c.admitted = true
	return nil
}

// open gives the session its source or its sink.
func (s *Server) open(c *session, req request) (rep reply, err error) {
	name := string(req.Name)
	region := s.Published[name]
	switch {
	case len(name)+len(req.Base) > maxName:
		return rep, fmt.Errorf("a name may have at most %d bytes", maxName)
	case region != nil && req.Step == stepPut:
		return rep, fmt.Errorf("%q is a published region, which a copy could not replace in one step; see --in-place", name)
	case req.Step != stepGet && req.Size < 0:
		return rep, errors.New("the size is negative")
	case req.Step == stepFill && region == nil:
		return rep, fmt.Errorf("the server publishes no %.300q, which is what --in-place overwrites", name)
	case req.Step == stepFill && !s.Writable:
		return rep, errReadOnly
	case req.Step == stepFill:
		c.sink, err = regionSink(region, name, req.Size)
		return reply{Name: req.Name, Size: req.Size}, err
	case region != nil:
		c.source, err = s.regionSource(region, name)
	case s.Root == nil:
		return rep, fmt.Errorf("the server publishes no %.300q, and was started without --dir", name)
	case req.Step == stepGet:
		c.source, err = openSource(s.Root.OpenFile, name, false)
	case !s.Writable:
		return rep, errReadOnly
	default:
		c.sink, err = openSink(s.Root.OpenFile, name, string(req.Base), req.Size, req.Mode, s.checkDestination)
		if err == nil {
			return reply{Name: []byte(c.sink.name), Size: req.Size}, nil
		}
	}
	if err != nil {
		return rep, err
	}
	return reply{Name: req.Name, Size: c.source.size, Mode: c.source.mode}, nil
}

func (s *Server) end(p *yonder.Peer, c *session) {
	c.drop(errStopping) // This interrupts a wait for admission or a second reading, either of which holds c.mu.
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

func (s *Server) refuseMore() (underWay map[*yonder.Peer]*session) {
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
