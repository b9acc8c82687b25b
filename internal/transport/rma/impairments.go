package rma

import (
	"maps"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
)

// quietPeriod is how long an impairment is not reported again, since it may come and go with each transfer.
const quietPeriod = 10 * time.Second

// Impairments record which parts of the path to one peer are out of use, and why. The zero value has none. Its user provides the lock.
type Impairments struct {
	causes     map[string]diag.Finding
	quietUntil map[string]time.Duration
}

// Note records an impairment until Clear, and reports whether it should be logged.
func (t *Impairments) Note(what string, cause diag.Finding) (news bool) {
	if t.causes == nil {
		t.causes = map[string]diag.Finding{}
		t.quietUntil = map[string]time.Duration{}
	}
	now := progress.Now()
	news = t.causes[what].ID != cause.ID && now >= t.quietUntil[what]
	if news {
		t.quietUntil[what] = now + quietPeriod
	}
	t.causes[what] = cause
	return news
}

// Clear ends an impairment.
func (t *Impairments) Clear(what string) { delete(t.causes, what) }

// Has reports whether a part is out of use.
func (t *Impairments) Has(what string) bool {
	_, impaired := t.causes[what]
	return impaired
}

// All yields the impairments in a fixed order.
func (t *Impairments) All(yield func(what string, cause diag.Finding) bool) {
	for _, what := range slices.Sorted(maps.Keys(t.causes)) {
		if !yield(what, t.causes[what]) {
			return
		}
	}
}

// Any reports whether anything is out of use.
func (t *Impairments) Any() bool { return len(t.causes) > 0 }
