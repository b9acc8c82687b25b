package verbs

import (
	"slices"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// Step posts what is waiting, or else takes completions.
func (p *peer) Step(int) progress.Status {
	p.mu.Lock()
	p.pump()
	var busy [transport.MaxStripes + 1]*device
	devices, requests := busy[:0], 0
	for s := range p.live {
		requests += s.requests
		if s.busy() && p.moved == 0 && !slices.Contains(devices, s.device) {
			devices = append(devices, s.device)
		}
	}
	// Many requests take their time, and each poll is a foreign call.
	if requests >= deep {
		if now := progress.Now(); now < p.nextPoll {
			devices = nil
		} else {
			p.nextPoll = now + p.pollGap
		}
	}
	if len(devices) > 0 {
		p.mu.Unlock()
		for _, d := range devices {
			d.poll()
		}
		p.mu.Lock()
	}
	defer p.mu.Unlock()
	status := p.moved
	p.moved = 0
	if status == progress.Waiting && len(p.jobs) == 0 {
		return progress.Idle
	}
	return status
}

func (p *peer) pollAll() {
	for _, d := range *p.devices.Load() {
		d.poll()
	}
}

// pump posts what can be posted now.
func (p *peer) pump() {
	if p.starved {
		p.starved = false
		for _, d := range *p.devices.Load() {
			d.serve(p)
		}
	}
	p.sendMessages()
	for lane := range p.waiting {
		p.issue(lane)
	}
	for _, s := range p.pipes {
		s.post()
	}
}

// issue adds a piece for each queue that waits in a lane, in turn, until the pipes are full.
func (p *peer) issue(lane int) {
	for waiting := &p.waiting[lane]; waiting.Len() > 0; {
		j := waiting.Next()
		if j.stopped() {
			waiting.Remove(&j.place)
			p.settle(j)
			continue
		}
		if p.serves(j.key)&j.Kind.Needs() == 0 {
			waiting.Remove(&j.place)
			p.unserved.Push(j)
			continue
		}
		if !p.issuePiece(j) {
			break
		}
		p.moved |= progress.Moved
		if j.Size >= bulkBytes {
			p.moved |= progress.Streaming
		}
		waiting.Pass(j.issued == j.total || j.retries())
	}
	// These are settled last, since those that wait for the mending return to the lane.
	for p.unserved.Len() > 0 {
		p.settle(p.unserved.Pop())
	}
}

// issuePiece adds the next piece of a job to the best pipe that can take it.
func (p *peer) issuePiece(j *job) bool {
	j.findHome(p.node.Regions)
	var full [transport.MaxStripes + 1]*pipe
	for tried := full[:0]; !j.stopped(); { // One that has stopped must be settled, and not wait for room.
		s := p.pick(j, tried)
		if s == nil {
			return false
		}
		add := (*pipe).addTransfers
		if j.changesWords() {
			add = (*pipe).addAtomics
		}
		if pc, ok := add(s, j, j.key.byDevice[s.there.Device]); ok {
			j.Begun = true
			j.flying++
			j.key.flying++
			s.push(pc)
			break
		}
		tried = append(tried, s)
	}
	return true
}

// pick returns the pipe for a job's next piece: the least loaded of its lane, or
// of the other if none of its own serves it. A pipe that is far from the memory
// at either end gets only what the near ones cannot keep up with.
func (p *peer) pick(j *job, full []*pipe) (best *pipe) {
	least, inLane := 0, false
	for s := range p.live {
		own := (s == p.small) == (j.lane() == transport.SmallLane)
		if s.serves(j.key)&j.Kind.Needs() == 0 || inLane && !own {
			continue
		}
		if own && !inLane {
			best, inLane = nil, true
		}
		load := s.bytes
		if len(p.bulk) > 1 {
			load += 2 * maxPiece * (cost(far(s.there.NUMA, j.key.numa)) + cost(j.home != nil && far(s.here.NUMA, j.home.Memory.NUMA())))
		}
		if (best == nil || load < least) && !slices.Contains(full, s) {
			best, least = s, load
		}
	}
	return best
}
