package control

import (
	"errors"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// An owner is another node, over however many sessions.
//
// An operation that ended as uncertain must never be applied after a later one.
// If it was cancelled, the gate holds later ones back until its reply has come.
// If its session was lost, its bytes may still be in the network, so the gate
// holds until the owner confirms that it no longer serves that session. Every
// new session begins by asking for the same, which covers a redial.
type owner struct {
	gate     progress.Gate
	sessions []*Session // guarded by endpoint.mu
}

func (e *Endpoint) join(s *Session) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.admitting.Err() != nil {
		if s.dialled {
			return errLeaving
		}
		// The goodbye spells out only a cause that is no ErrClosed, and the dialler should hear this one.
		return errors.New(errLeaving.Error())
	}
	if e.sessions >= e.MaxPeers {
		return errs.Errorf(errs.ErrTooLarge, "the node has reached its limit of %d peers (Config.MaxPeers)", e.MaxPeers)
	}
	o := e.owners[s.Node()]
	if o == nil {
		o = &owner{}
		e.owners[s.Node()] = o
	}
	e.sessions++
	e.serial++
	s.owner, s.serial = o, e.serial
	o.sessions = append(o.sessions, s)
	return nil
}

func (e *Endpoint) leave(s *Session) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.sessions--
	o := s.owner
	o.sessions = slices.DeleteFunc(o.sessions, func(other *Session) bool { return other == s })
	if len(o.sessions) == 0 {
		delete(e.owners, s.Node())
	}
}

// live returns the sessions with o that have not ended, and the newest number given to any.
func (e *Endpoint) live(o *owner) ([]*Session, uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(o.sessions), func(s *Session) bool { return s.ctx.Err() != nil }), e.serial
}

// fenceOff opens the gate once a lost session cannot overtake the others.
func (e *Endpoint) fenceOff(o *owner) {
	defer o.gate.Release()
	for {
		if others, _ := e.live(o); len(others) == 0 || others[0].fence() {
			return
		}
	}
}

// fence returns true once the peer serves none of the sessions that have ended here.
func (s *Session) fence() bool {
	live, newest := s.endpoint.live(s.owner)
	f := &wire.Fence{Session: s.serial, Newest: newest}
	for _, other := range live {
		f.Live = append(f.Live, other.serial)
	}
	// Sessions that have ended wait for this, and nothing else limits how many.
	defer time.AfterFunc(2*s.endpoint.Timeout, func() { s.lose(errors.New("it does not answer a fence")) }).Stop()
	_, ok := s.ask(wire.Note{Fence: f})
	return ok
}

func (s *Session) obeyFence(id uint64, f *wire.Fence) {
	e := s.endpoint
	var stale []*Session
	e.mu.Lock()
	s.theirSerial = f.Session
	for _, other := range s.owner.sessions {
		// One with no number yet has not had its own fence answered, and so has carried nothing.
		if n := other.theirSerial; n != 0 && n <= f.Newest && !slices.Contains(f.Live, n) {
			stale = append(stale, other)
		}
	}
	e.mu.Unlock()
	answer := func() {
		for _, other := range stale {
			other.lose(errors.New("it has given this connection up"))
			<-other.deaf
		}
		s.line.note(wire.Note{ID: id, Answer: &wire.Answer{}})
	}
	if stale == nil {
		answer()
	} else {
		e.spawn(answer)
	}
}
