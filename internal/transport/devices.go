package transport

import (
	"cmp"
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
)

// Limits of the transports whose devices reach regions.
const (
	// Grace is how long a peer has to finish with a region that is closing.
	Grace = 250 * time.Millisecond
	// MaxTries limits how often a transfer that must be native begins anew.
	MaxTries = 3
)

// PeerSlow is why a user that has outlasted its Grace is cut off.
var PeerSlow = diag.Finding{
	ID: "rdma-peer-slow", Evidence: "a region closed, and its user had not stopped within " + Grace.String(), Fix: "none is needed: the queue pair is made anew",
}

// fixes has the way out of the findings that several transports make, and the doctor does not.
var fixes = map[string]string{
	"rdma-transfer-failed": "look in dmesg at both ends for the driver's reason",
	"registration-failed":  "register less at a time, or use Alloc memory, which has huge pages",
	"nic-no-atomics":       "none is needed: the owner's engine runs them",
}

// Found returns a finding, whose fix is the transport's own if it has one.
func Found(own map[string]string, id, evidence string) diag.Finding {
	return diag.Finding{ID: id, Evidence: evidence, Fix: cmp.Or(own[id], fixes[id], diag.CauseOf(id).Fix)}
}
