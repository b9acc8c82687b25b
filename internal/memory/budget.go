package memory

import (
	"errors"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/host"
)

// ErrFewMappings is the cause when the process is near its limit on mappings.
var ErrFewMappings = errors.New("the rest are left to the program")

// mappings is the budget of this process.
var mappings mappingBudget

const (
	// mappingCost is the most of the kernel's mappings that one of this package's adds, with its padding and its stamp.
	mappingCost = 4
	// recountAfter is how many of them are made or ended before the kernel is asked again.
	recountAfter = 256
)

// A mappingBudget keeps the process below vm.max_map_count, at which Go's runtime
// dies as soon as its heap grows. Counting takes time in proportion to the
// mappings, so the budget works from an estimate between counts.
type mappingBudget struct {
	mu       sync.Mutex
	held     int // by this package
	estimate int // of the whole process, and never too low on this package's account
	limit    int
	changes  int // since the last count
	expires  time.Time
}

func (b *mappingBudget) count() {
	began := time.Now()
	count, limit, ok := host.This.Mappings()
	if !ok {
		count = b.held * mappingCost
	}
	b.estimate, b.limit, b.changes = count, limit, 0
	// The program makes mappings too. Looking for those may take a hundredth of the time.
	b.expires = began.Add(100 * time.Since(began))
}

func (b *mappingBudget) refresh() {
	if b.changes >= recountAfter || time.Now().After(b.expires) {
		b.count()
	}
}

// within fails if one more mapping would leave less than a share of the limit.
func (b *mappingBudget) within(share int) error {
	if b.estimate+mappingCost <= b.limit-b.limit/share {
		return nil
	}
	return errs.Errorf(errs.ErrTooLarge, "the process has about %d of the %d mappings that vm.max_map_count allows, and %w", b.estimate, b.limit, ErrFewMappings)
}

// checkPlenty fails once three quarters of the limit are in use. From then on, whatever can do without a mapping does so.
func (b *mappingBudget) checkPlenty() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refresh()
	return b.within(4)
}

// take counts a new mapping. It leaves a sixteenth of the limit to the program.
func (b *mappingBudget) take() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refresh()
	if b.within(16) != nil && b.changes > 0 {
		b.count()
	}
	if err := b.within(16); err != nil {
		return err
	}
	b.held++
	b.changes++
	b.estimate += mappingCost
	return nil
}

// release counts the end of a mapping. Its addresses may stay reserved, so the estimate does not fall.
func (b *mappingBudget) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held--
	b.changes++
}
