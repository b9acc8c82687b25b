package fabric

import (
	"math"
	"slices"
	"testing"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// An honest caller has checked all this itself, and so the suite never comes here.
func TestTheOwnerDeclinesAnErrandThatItsRegionDoesNotAllow(t *testing.T) {
	const size = 2 * maxPiece
	good := wire.Errand{Word: wire.AskRead, Pipe: 1, ID: 2, Region: 7, Off: size - 8, Size: 8}
	for name, spoil := range map[string]func(*wire.Errand, *peer){
		"nothing":              nil,
		"past the end":         func(e *wire.Errand, _ *peer) { e.Size++ },
		"an offset that wraps": func(e *wire.Errand, _ *peer) { e.Off = math.MaxUint64 - 3 },
		"no bytes":             func(e *wire.Errand, _ *peer) { e.Size = 0 },
		"too many bytes":       func(e *wire.Errand, _ *peer) { e.Off, e.Size = 0, maxPiece+1 },
		"no right":             func(e *wire.Errand, _ *peer) { e.Word = wire.AskWrite },
		"another region":       func(e *wire.Errand, _ *peer) { e.Region++ },
		"another end":          func(e *wire.Errand, _ *peer) { e.End++ },
		"an id in use":         func(e *wire.Errand, _ *peer) { e.ID = 1 },
		"a closing region":     func(_ *wire.Errand, p *peer) { p.inlet.holds[7].closing = true },
		"the device's work":    func(_ *wire.Errand, p *peer) { p.methods[access.Read] = byDevice },
		"the engine's work":    func(_ *wire.Errand, p *peer) { p.methods[access.Read] = byEngine },
		"a full end": func(_ *wire.Errand, p *peer) {
			for id := range uint64(depth) {
				p.inlet.ends[0].transfers[id+3] = nil
			}
		},
	} {
		p := &peer{hub: &hub{}, methods: methods{access.Read: byOwner, access.Write: byOwner}, lingers: true}
		p.inlet = &pipe{peer: p, number: 1, holds: map[uint64]*hold{7: {peer: p, bytes: make([]byte, size), serves: access.Read, pins: []*pin{{}}}}}
		e := &end{endpoint: &endpoint{}, pipe: p.inlet, transfers: map[uint64]*transfer{1: {}}}
		p.inlet.ends = []*end{e}
		ask := good
		if spoil != nil {
			spoil(&ask, p)
		}
		p.runErrand(ask)
		ask.Word = wire.Declined
		declined := p.errands != nil && slices.Equal(slices.Collect(wire.Errands(p.errands.Bytes)), []wire.Errand{ask})
		if begun := e.queue.Len() > 0; declined != (spoil != nil) || begun == declined {
			t.Errorf("%s: declined %v, begun %v", name, declined, begun)
		}
	}
}
