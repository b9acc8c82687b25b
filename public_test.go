package yonder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"testing"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/queue"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// fill gives every field of v a value of its own, so that a conversion that drops or swaps one shows.
func fill(v reflect.Value, next *int) {
	*next++
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), next)
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), next)
	case reflect.String:
		v.SetString(fmt.Sprint(*next))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(int64(*next))
	case reflect.Uint8, reflect.Uint64:
		v.SetUint(uint64(*next))
	}
}

func sameJSON(t *testing.T, got, want any) {
	t.Helper()
	assert.Equal(t, "the JSON", string(assert.Must(json.Marshal(got))(t)), string(assert.Must(json.Marshal(want))(t)))
}

func TestConversionsKeepEveryField(t *testing.T) {
	var path diag.Path
	fill(reflect.ValueOf(&path).Elem(), new(int))
	path.Software = false
	sameJSON(t, node.Convert[Path](path), path)
	path.Software, path.Encrypted = true, false
	sameJSON(t, node.Convert[Path](path), path)

	var fallbacks []wire.Fallback
	fill(reflect.ValueOf(&fallbacks).Elem(), new(int))
	sameJSON(t, node.Convert[[]Fallback](fallbacks), fallbacks)
	assert.Equal(t, "no refusals are nil", node.Convert[Path](diag.Path{}).Refusals == nil, true)

	var config Config
	fill(reflect.ValueOf(&config).Elem(), new(int))
	sameJSON(t, config.internal(), config)

	sameJSON(t, []any{Read, Write, Atomic, Direct, Native, Emulated},
		[]any{access.Read, access.Write, access.Atomic, diag.Direct, diag.Native, diag.Emulated})
}

var (
	innerFinding = diag.Finding{ID: "no-native-path", Evidence: "evidence", Fix: "fix"}
	outerFinding = Finding{ID: "no-native-path", Evidence: "evidence", Fix: "fix"}
)

func TestErrorsReachUsersAsPublicTypes(t *testing.T) {
	cause := errs.Errorf(errs.ErrNotNative, "it is refused: %w", innerFinding)
	failed := &queue.OpError{Op: 2, Action: "read", Region: "weights", Peer: "node2:1", Offset: 8, Err: cause}
	joined := errors.Join(context.Canceled, failed)

	err := publicError(joined)
	assert.Equal(t, "the text", err.Error(), joined.Error())
	assert.ErrorIs(t, err, context.Canceled, ErrNotNative, outerFinding)
	got, ok := err.(interface{ Unwrap() []error }).Unwrap()[1].(*OpError)
	if !ok || *got != (OpError{2, "read", "weights", "node2:1", 8, got.Err}) || got.Error() != failed.Error() {
		t.Errorf("the second of the joined errors is %#v", got)
	}
	assert.Equal[error](t, "a wrapped finding", errors.Unwrap(publicError(fmt.Errorf("wrapped: %w", innerFinding))), outerFinding)
	assert.Equal(t, "an error with nothing to convert", publicError(errs.ErrNodeClosed), errs.ErrNodeClosed)
	assert.Equal(t, "an OpError with no cause", (&OpError{Action: "send", Peer: "node2:1"}).Error(), "yonder: send to node2:1: <nil>")
}

func TestLogAttributesHavePublicTypes(t *testing.T) {
	got := map[string]any{}
	handler := slog.NewTextHandler(t.Output(), &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		got[a.Key] = a.Value.Any()
		return a
	}})
	log := Config{Logger: slog.New(handler)}.internal().Logger.With("peer", "node2:1")
	log.Info("connected", "cause", innerFinding, "refused", []diag.Refusal{{Path: "shm", Finding: innerFinding}})
	for key, want := range map[string]any{"peer": "node2:1", "cause": outerFinding, "refused": []Refusal{{"shm", outerFinding}}} {
		if !reflect.DeepEqual(got[key], want) {
			t.Errorf("%s is %#v", key, got[key])
		}
	}
}
