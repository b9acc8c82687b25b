package wire

import (
	"encoding/hex"
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestATrailerHasItsGoldenBytes(t *testing.T) {
	trailer := make(Trailer, TrailerSize(10))
	if !trailer.OK() || trailer.Err() != nil {
		t.Errorf("zeros mean %v", trailer.Err())
	}
	trailer.Fail(1, Storage)
	trailer.Fail(9, Bounds)
	trailer.SetBegun()
	trailer.SetErrno(syscall.ENOSPC)
	assert.Equal(t, "the bytes", hex.EncodeToString(trailer), "06"+"01"+"1c00"+"0202")
	for i := range 10 {
		assert.Equal(t, fmt.Sprint("the bit of operation ", i), trailer.Failed(i), i == 1 || i == 9)
	}
	assert.ErrorIs(t, trailer.Err(), errs.ErrStorage, errs.ErrUncertain, syscall.ENOSPC)
}

func TestATrailerHasABitForEachOperation(t *testing.T) {
	for count, want := range map[int]int{1: 5, 8: 5, 9: 6, MaxCount: MaxTrailer} {
		assert.Equal(t, fmt.Sprint("the size for ", count), TrailerSize(count), want)
	}
}

func TestEachStatusKeepsItsMeaning(t *testing.T) {
	for status, want := range map[byte]error{
		1: errs.ErrRevoked, 2: errs.ErrBounds, 3: errs.ErrAccess, 4: errs.ErrMisaligned,
		5: errs.ErrNotDurable, 6: errs.ErrStorage, 7: errs.ErrTooLarge,
	} {
		if err := (Trailer{status, 0, 0, 0, 1}).Err(); !errors.Is(err, want) || errors.Is(err, errs.ErrUncertain) {
			t.Errorf("status %d means %v, want %v", status, err, want)
		}
	}
	for _, status := range []byte{8, 255} {
		if (Trailer{status, 0, 0, 0, 1}).Err() == nil {
			t.Errorf("the unknown status %d means success", status)
		}
	}
}
