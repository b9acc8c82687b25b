package transport

import (
	"errors"
	"testing"

	"github.com/yonder-rdma/yonder/internal/errs"
)

func TestACertainFailureDoesNotHideAnUncertainOne(t *testing.T) {
	var b Batch
	b.Fail(0, errs.ErrStorage)
	b.Fail(1, errs.ErrRevoked)
	if errors.Is(b.Err, errs.ErrUncertain) {
		t.Errorf("two certain failures came to: %v", b.Err)
	}
	b.Fail(2, errs.Uncertain(errs.ErrStorage))
	if !errors.Is(b.Err, errs.ErrUncertain) || !errors.Is(b.Err, errs.ErrStorage) {
		t.Errorf("got %v, want the first cause, and uncertain", b.Err)
	}
}
