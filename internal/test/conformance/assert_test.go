package conformance

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func errorOf[T any](_ T, err error) error { return err }

// wantError checks that err is of each of the kinds, and that it is uncertain only if that is among them.
func wantError(t *testing.T, err error, kinds ...error) {
	t.Helper()
	assert.ErrorIs(t, err, kinds...)
	if errors.Is(err, yonder.ErrUncertain) && !slices.Contains(kinds, yonder.ErrUncertain) {
		t.Fatalf("got %v\nwant it certain", err)
	}
}

func sameBytes(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		i := 0
		for i < min(len(got), len(want)) && got[i] == want[i] {
			i++
		}
		t.Fatalf("%s: %d bytes differ from the %d wanted, first at %d", what, len(got), len(want), i)
	}
}

// wantPending fails the test with the message if done is closed already.
func wantPending(t *testing.T, done <-chan struct{}, message string) {
	t.Helper()
	select {
	case <-done:
		t.Fatal(message)
	default:
	}
}

// pattern returns n pseudo-random bytes that depend on the seed.
func pattern(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func filled(with byte, n int) []byte { return bytes.Repeat([]byte{with}, n) }

// errorsByOp returns the OpErrors of a wait, by their Op.
func errorsByOp(err error) map[yonder.Op]error {
	errs := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		errs = joined.Unwrap()
	}
	byOp := map[yonder.Op]error{}
	for _, err := range errs {
		if failed, ok := errors.AsType[*yonder.OpError](err); ok {
			byOp[failed.Op] = failed.Err
		}
	}
	return byOp
}

// wantRefusal checks that a path explains a refusal with evidence and a fix, and returns it.
func wantRefusal(t *testing.T, p yonder.Path, id string) yonder.Refusal {
	t.Helper()
	i := slices.IndexFunc(p.Refusals, func(r yonder.Refusal) bool { return r.ID == id })
	if i < 0 || p.Refusals[i].Evidence == "" || p.Refusals[i].Fix == "" || !strings.Contains(p.String(), id) {
		t.Fatalf("the path does not explain %s: %v", id, p)
	}
	return p.Refusals[i]
}

func hasRefusal(p yonder.Path, id string) bool {
	return slices.ContainsFunc(p.Refusals, func(r yonder.Refusal) bool { return r.ID == id })
}

// checkTransfers checks a write, a read and an atomic on a region of at least 2 MiB.
func checkTransfers(t *testing.T, r *yonder.Remote) {
	t.Helper()
	ctx := testContext(t)
	src, dst := pattern(1, 2*mib), make([]byte, 2*mib)
	assert.OK(t, errors.Join(r.Write(ctx, src, 0), r.Read(ctx, dst, 0), r.Store(ctx, 0, 1)))
	sameBytes(t, "what was read", dst, src)
}
