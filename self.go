package yonder

import (
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/stats"
)

// local is the transport to a node's own regions.
const local = "local"

// self is the peer behind a node's own regions, which never has to be waited for.
type self struct {
	gate   progress.Gate
	sheet  *stats.Sheet
	closed atomic.Bool
}

func (s *self) Gate() *progress.Gate { return &s.gate }

func (s *self) Err() error {
	if s.closed.Load() {
		return errs.ErrNodeClosed
	}
	return nil
}
