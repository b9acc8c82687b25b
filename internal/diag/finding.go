// Package diag holds what Yonder tells its users: the path that a region's operations take, and
// the causes for which a better one was refused. Its subpackages find such causes on a host or in text.
package diag

import (
	"errors"

	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// A Finding is a cause, the evidence for it, and the way to fix it.
type Finding struct {
	ID       CauseID `json:"id"`
	Evidence string  `json:"evidence"`
	Fix      string  `json:"fix"`
}

// Error lets a trial return its finding as an error.
func (f Finding) Error() string {
	return string(f.ID) + ": " + f.Evidence + " (fix: " + f.Fix + ")"
}

// Printable returns f with a peer's text made safe to print.
func Printable(f Finding) Finding {
	return Finding{CauseID(sanitize.Text(string(f.ID))), sanitize.Text(f.Evidence), sanitize.Text(f.Fix)}
}

// Of returns the finding in err, or else a general one that quotes err.
func Of(err error) Finding {
	if f, ok := errors.AsType[Finding](err); ok {
		return f
	}
	return Finding{TrialFailed, sanitize.Text(err.Error()), "remove the cause above, and dial again"}
}
