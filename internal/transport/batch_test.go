package transport

import (
	"errors"
	"testing"

	"github.com/yonder-rdma/yonder/internal/diag"
)

func TestACertainFailureDoesNotHideAnUncertainOne(t *testing.T) {
	var b Batch
	b.Fail(0, diag.ErrStorage)
	b.Fail(1, diag.ErrRevoked)
	if errors.Is(b.Err, diag.ErrUncertain) {
		t.Errorf("two certain failures came to: %v", b.Err)
	}
	b.Fail(2, diag.Uncertain(diag.ErrStorage))
	if !errors.Is(b.Err, diag.ErrUncertain) || !errors.Is(b.Err, diag.ErrStorage) {
		t.Errorf("got %v, want the first cause, and uncertain", b.Err)
	}
}
