package transport

import (
	"errors"
	"testing"

	"github.com/yonder-rdma/yonder/internal/finding"
)

func TestACertainFailureDoesNotHideAnUncertainOne(t *testing.T) {
	var b Batch
	b.Fail(0, finding.ErrStorage)
	b.Fail(1, finding.ErrRevoked)
	if errors.Is(b.Err, finding.ErrUncertain) {
		t.Errorf("two certain failures came to: %v", b.Err)
	}
	b.Fail(2, finding.Uncertain(finding.ErrStorage))
	if !errors.Is(b.Err, finding.ErrUncertain) || !errors.Is(b.Err, finding.ErrStorage) {
		t.Errorf("got %v, want the first cause, and uncertain", b.Err)
	}
}
