package scratch

import (
	"fmt"
	"time"

	"github.com/yonder-rdma/yonder"
)

// maxLoanWait is how long a loan waits for room if no other loan ends meanwhile.
var maxLoanWait = 5 * time.Minute

// Lend makes a region that counts against the limit until Return, or until p has gone.
// If other clients hold too much of the limit, Lend waits for them.
func (s *Server) Lend(p *yonder.Peer, kind Kind, size int64) (*yonder.Region, error) {
	c := s.findClient(p)
	if c == nil {
		return nil, p.Err()
	}
	if err := s.reserve(c, size); err != nil {
		return nil, err
	}
	r, err := Make(s.Node, kind, s.Dir, size) // This is outside the lock, because a disk may be slow.
	if err != nil {
		s.unreserve(c, size)
		return nil, err
	}
	s.mu.Lock()
	c.regions[r.Handle()] = r
	s.mu.Unlock()
	if s.findClient(p) != c { // The client left meanwhile, and its clean-up may have missed this region.
		s.release(c, r.Handle())
		return nil, p.Err()
	}
	return r, nil
}

// Return ends a Lend.
func (s *Server) Return(p *yonder.Peer, h yonder.Handle) {
	if c := s.findClient(p); c != nil {
		s.release(c, h)
	}
}

func (s *Server) findClient(p *yonder.Peer) *client {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clients[p]
}

func (s *Server) reserve(c *client, size int64) error {
	for {
		returned, err := s.tryReserve(c, size)
		if returned == nil {
			return err
		}
		select {
		case <-returned:
		case <-c.ctx.Done():
			return c.ctx.Err()
		case <-time.After(maxLoanWait):
			return fmt.Errorf("%w, and no loan has ended for %v", err, maxLoanWait)
		}
	}
}

// tryReserve counts size bytes against the limit. If they do not fit now but may later, it also returns a channel to wait on.
func (s *Server) tryReserve(c *client, size int64) (returned <-chan struct{}, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	room := s.Limit - s.lent
	// bench --both takes a second loan while it holds the first. If first loans could use up the
	// limit, all clients could wait for each other. So a first loan must leave as much as it takes.
	if c.held == 0 && s.lent > 0 {
		room /= 2
	}
	if size > 0 && size <= room {
		s.lent += size
		c.held += size
		return nil, nil
	}
	err = fmt.Errorf("the server cannot lend %d bytes, with %d on loan and a --scratch limit of %d", size, s.lent, s.Limit)
	if size <= 0 || size > s.Limit-c.held {
		return nil, err
	}
	return s.returned, err
}

func (s *Server) unreserve(c *client, size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lent -= size
	c.held -= size
	close(s.returned)
	s.returned = make(chan struct{})
}

func (s *Server) release(c *client, h yonder.Handle) {
	s.mu.Lock()
	r := c.regions[h]
	delete(c.regions, h)
	s.mu.Unlock()
	if r != nil {
		r.Close()
		s.unreserve(c, r.Size())
	}
}
