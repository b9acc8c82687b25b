package transport

import (
	"maps"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
)

// quiet is how long a trouble is not reported again, since it may come and go with each transfer.
const quiet = 10 * time.Second

// Impairments say why parts of the way to one peer are out of use, by what they rule out. The zero Impairments has none.
type Impairments struct {
	causes     map[string]diag.Finding
	quietUntil map[string]time.Duration
}

// Note records one until Clear, and reports whether it is news.
func (t *Impairments) Note(what string, cause diag.Finding) (news bool) {
	if t.causes == nil {
		t.causes, t.quietUntil = map[string]diag.Finding{}, map[string]time.Duration{}
	}
	if now := progress.Now(); t.causes[what].ID != cause.ID && now >= t.quietUntil[what] {
		t.quietUntil[what], news = now+quiet, true
	}
	t.causes[what] = cause
	return news
}

// Clear ends one.
func (t *Impairments) Clear(what string) { delete(t.causes, what) }

// Cause returns that of one, if there is one.
func (t *Impairments) Cause(what string) (diag.Finding, bool) {
	cause, ok := t.causes[what]
	return cause, ok
}

// All yields them in a fixed order.
func (t *Impairments) All(yield func(what string, cause diag.Finding) bool) {
	for _, what := range slices.Sorted(maps.Keys(t.causes)) {
		if !yield(what, t.causes[what]) {
			return
		}
	}
}

// Any reports whether there is one.
func (t *Impairments) Any() bool { return len(t.causes) > 0 }
