package queue

import (
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/stats"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// rung returns the one that Path gives for a kind of operation.
func (t *Target) rung(kind wire.Kind) stats.Rung {
	if t.shortens(kind, t.Serves) {
		return t.Rung
	}
	return stats.Emulated
}

// countOne counts an operation that has had no batch.
func (t *Target) countOne(kind wire.Kind, size int, err error) {
	failed := 0
	if err != nil {
		failed = 1
	}
	t.Sheet.Add(t.rung(kind), kind, size, 1, failed)
}

// count counts a batch on the rung that it has really taken: an adapter's link may pass it on.
func (b *batch) count() {
	t := b.target
	rung := t.rung(b.kind)
	if t.Engine == t.Shortcut { // A node's own region has no other way.
		rung = t.Rung
	} else if b.byEngine || rung == stats.Native && b.link == t.Shortcut && b.stage.Load() == landed && b.Lane != transport.ShortcutLane {
		rung = stats.Emulated
	}
	t.Sheet.Add(rung, b.kind, b.size, int(b.taken), b.failures)
}

// fellBack counts a refusal that a transfer has met, once for each target.
func (t *Target) fellBack(path string, f *diag.Finding) {
	if _, known := t.fallbacks.LoadOrStore([2]string{path, f.ID}, nil); !known {
		t.Sheet.Fallback(diag.Refusal{Path: path, Finding: *f})
	}
}
