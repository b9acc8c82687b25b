package wire

import (
	"encoding/hex"
	"errors"
	"syscall"
	"testing"

	"github.com/yonder-rdma/yonder/internal/errs"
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
	if got, want := hex.EncodeToString(trailer), "06"+"01"+"1c00"+"0202"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	for i := range 10 {
		if trailer.Failed(i) != (i == 1 || i == 9) {
			t.Errorf("Failed(%d) is %t", i, trailer.Failed(i))
		}
	}
	for _, want := range []error{errs.ErrStorage, errs.ErrUncertain, syscall.ENOSPC} {
		if !errors.Is(trailer.Err(), want) {
			t.Errorf("%q does not match %q", trailer.Err(), want)
		}
	}
}

func TestATrailerHasABitForEachOperation(t *testing.T) {
	for count, want := range map[int]int{1: 5, 8: 5, 9: 6, MaxCount: MaxTrailer} {
		if got := TrailerSize(count); got != want {
			t.Errorf("%d operations take %d bytes, want %d", count, got, want)
		}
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
