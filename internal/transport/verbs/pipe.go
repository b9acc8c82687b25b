package verbs

import (
	"slices"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/fifo"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	// A group is pieces of which only the last request is signalled. It ends at either of these, or with its chain.
	groupRequests, groupBytes = 128, 512 << 10
	// What a pipe has in flight. It covers a sleeping poller at 400 Gb/s, and a software device gets through it within the patience.
	hardwareFlight, softwareFlight = 16 << 20, 4 << 20
	// deep is the requests of a group from which polling for it is paced.
	deep = 32
)

// A pipe is a queue pair that carries this end's work. It is guarded by its peer's lock.
type pipe struct {
	*queuePair
	route
	peer     *peer
	id       uint32
	far      wire.Accept
	employed bool          // it is, or was, the small pipe or a bulk one
	cause    *diag.Finding // why it has failed
	buried   bool          // its queue pair is gone

	// pieces is a ring as long as the send queue, from retired to pushed.
	pieces          []piece
	pushed, retired uint32
	requests, bytes int // in flight
	borrowed        int // units of the stock
	chain           *chain

	unacked fifo.Queue[transport.Message]
	acked   uint32

	stalled                    int // ticks
	retiredAtTick, ackedAtTick uint32
}

// A piece is a run of requests, and what they hold until they complete.
type piece struct {
	job      *job // nil for a message or a probe
	from, to int  // within the job
	bounce   extent
	local    *local  // the region that the buffers lie in
	once     *ibv.MR // or their own registration
	requests int

	sealed bool          // it ends a group
	deep   time.Duration // when it was sealed, if its group has that many requests
	done   bool
}

// A chain is requests that one call will post.
type chain struct {
	requests [bulkDepth]ibv.SendWR
	memory   [bulkDepth]ibv.SGE
	inlined  [smallDepth][maxInline]byte

	n, leased    int
	pushed       int  // requests that belong to a piece
	sealed, open int  // requests before the last group, and its bytes
	unread       bool // the last request is a write
}

var spareChains = sync.Pool{New: func() any { return new(chain) }}

func (s *pipe) busy() bool { return s.pushed != s.retired }

func (s *pipe) piece(i uint32) *piece { return &s.pieces[i%uint32(len(s.pieces))] }

// noPiece is added to the number of a piece in a request whose success means nothing yet.
const noPiece = 1 << 31

func (s *pipe) requestID(piece uint32) uint64 { return uint64(s.id)<<32 | uint64(piece) }

// spare returns how many requests may be added now. A post must follow before the lock is let go.
func (s *pipe) spare() int {
	if s.bytes >= hardwareFlight || s.bytes >= softwareFlight && (s.here.Software || s.there.Software) || s.cause != nil {
		return 0
	}
	if s.chain == nil {
		leased := s.lease(len(s.pieces) - s.requests)
		if leased == 0 {
			return 0
		}
		c := spareChains.Get().(*chain)
		s.chain, c.leased, c.n, c.pushed, c.sealed = c, leased, 0, 0, 0
	}
	return s.chain.leased - s.chain.n - 1 // One is kept for seal.
}

// add adds a request on local memory with the key. For a read or a write, operand is the remote key.
func (s *pipe) add(op ibv.Opcode, local []byte, key uint32, remote, operand uint64) *ibv.SendWR {
	c := s.chain
	r := &c.requests[c.n]
	c.memory[c.n] = ibv.SGE{Address: ibv.Address(local), Length: uint32(len(local)), Key: key}
	r.ID, r.Next, r.SGE, r.SGEs, r.Opcode, r.Flags = s.requestID(s.pushed+noPiece), nil, &c.memory[c.n], 1, op, 0
	// Software iWARP lends the pages of an unsignalled request to its socket, which
	// may read them after a later completion, and after the queue pair has gone.
	if op != ibv.Read && len(local) >= wire.PadSize && s.device.attr.Vendor == softIWARP {
		r.Flags = ibv.Signalled
	}
	r.Address, r.Operand = remote, operand
	if c.n > 0 {
		c.requests[c.n-1].Next = r
	}
	c.n++
	c.unread = op == ibv.Write
	return r
}

// addPad adds a request between the two ends' pads.
func (s *pipe) addPad(op ibv.Opcode, n int) {
	s.add(op, s.device.pad.bytes[:n], s.device.pad.LocalKey, s.far.Pad, uint64(s.far.PadKey))
}

// push makes a piece of the requests that were added since the last.
func (s *pipe) push(pc piece) {
	c := s.chain
	pc.requests, c.pushed = c.n-c.pushed, c.n
	*s.piece(s.pushed) = pc
	s.pushed++
	s.requests += pc.requests
	s.bytes += pc.to - pc.from
	c.open += pc.to - pc.from
	if c.open >= groupBytes && (pc.local == nil || s.bytes == c.open) {
		s.post() // The adapter can work while the next is copied or registered.
	} else if c.open >= groupBytes || c.n-c.sealed >= groupRequests {
		s.seal()
	}
}

// seal ends a group. A write's completion says only that the far adapter has it,
// or on iWARP that this one does, but a read that follows it finds it in memory.
func (s *pipe) seal() {
	c := s.chain
	if c == nil || c.n == c.sealed {
		return
	}
	last := s.piece(s.pushed - 1)
	if c.unread {
		s.addPad(ibv.Read, 1)
		last.requests++
		s.requests++
	}
	last.sealed = true
	if c.n-c.sealed >= deep {
		last.deep = progress.Now()
	}
	c.requests[c.n-1].ID = s.requestID(s.pushed - 1)
	c.requests[c.n-1].Flags |= ibv.Signalled
	c.pushed, c.sealed, c.open = c.n, c.n, 0
}

// post hands the chain to the adapter.
func (s *pipe) post() {
	c := s.chain
	if c == nil {
		return
	}
	s.seal()
	s.chain = nil
	s.device.unlease(c.leased - c.n)
	if c.n > 0 {
		if err := s.qp.Post(&c.requests[0]); err != nil {
			s.fail(found("rdma-transfer-failed", "%v: %v", s.route, err))
		}
		s.peer.keepTime()
	}
	spareChains.Put(c)
}

// complete takes the completion of a group. Software iWARP completes a send ahead of earlier reads.
func (s *pipe) complete(last uint32, status int32) {
	if status != ibv.Success {
		s.fail(s.explainStatus(status))
		return
	}
	if s.buried || last-s.retired >= s.pushed-s.retired {
		return
	}
	for i := last; i != s.retired-1 && (i == last || !s.piece(i).sealed); i-- {
		s.piece(i).done = true
	}
	if began := s.piece(last).deep; began != 0 {
		s.peer.pollGap = (progress.Now() - began) / 8
	}
	for s.busy() && s.piece(s.retired).done {
		s.release(s.piece(s.retired))
		s.retire()
	}
}

// release takes a piece's results, and frees what the adapter no longer touches.
func (s *pipe) release(pc *piece) {
	if j := pc.job; j != nil && pc.done {
		j.land(pc, s.device.bytesOf(pc.bounce))
	}
	if pc.once != nil {
		pc.once.Close()
	} else if pc.local != nil {
		pc.local.release()
	}
	if pc.once != nil || pc.local != nil {
		pc.job.held--
	}
	s.giveBack(pc.requests, pc.bounce)
	s.requests -= pc.requests
	s.bytes -= pc.to - pc.from
}

// retire forgets the oldest piece, which can no longer reach the owner's memory.
func (s *pipe) retire() {
	pc := s.piece(s.retired)
	j := pc.job
	*pc = piece{}
	s.retired++
	if j != nil {
		j.flying--
		s.peer.keyReturned(j.key)
		s.peer.settle(j)
	}
}

// fail takes the pipe out of use. Its messages go another way at once, since the engine can take them twice.
func (s *pipe) fail(cause diag.Finding) {
	if s.cause != nil {
		return
	}
	p := s.peer
	s.cause = &cause
	for i := s.retired; i != s.pushed; i++ {
		if pc := s.piece(i); pc.job != nil && !pc.done {
			pc.job.hit = s.cause
		}
	}
	for s.unacked.Len() > 0 {
		p.enqueue(s.unacked.Pop())
	}
	p.bulk = slices.DeleteFunc(slices.Clone(p.bulk), func(other *pipe) bool { return other == s })
	if p.small == s {
		p.small = nil
		p.tell(wire.VerbsNote{Ack: new(p.takeAck())}) // The last may have been lost with it.
	}
	if s.employed {
		p.trouble(railName(s.route), cause)
		p.mend()
		p.task.Wake()
	}
	p.running.Go(s.bury) // Also for Close, which fails every pipe before it waits.
}

// bury destroys a pipe that has failed. That frees its buffers, but its work may
// be tried again or reported only once the inlet is gone too: a packet may be late.
func (s *pipe) bury() {
	p, d := s.peer, s.device
	s.halt()
	s.destroy()
	d.mu.Lock()
	delete(d.pipes, s.id)
	d.mu.Unlock()
	p.mu.Lock()
	s.buried = true
	for i := s.retired; i != s.pushed; i++ {
		s.release(s.piece(i))
	}
	p.mu.Unlock()

	_, _ = p.ask(p.ctx, wire.VerbsNote{Drop: &wire.Drop{Pipe: s.id}})
	p.mu.Lock()
	defer p.mu.Unlock()
	for s.busy() {
		s.retire()
	}
	p.pipes = slices.DeleteFunc(slices.Clone(p.pipes), func(other *pipe) bool { return other == s })
	p.pump()
}
