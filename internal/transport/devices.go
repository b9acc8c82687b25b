package transport

import (
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
)

// Limits of the transports whose devices reach regions.
const (
	// CloseGrace is how long a peer has to finish with a region that is closing.
	CloseGrace = 250 * time.Millisecond
	// MaxTries limits how often a transfer that must be native begins anew.
	MaxTries = 3
)

// PeerSlow is why a user that has outlasted CloseGrace is cut off.
var PeerSlow = diag.Finding{
	ID: diag.RDMAPeerSlow, Evidence: "a region closed, and its user had not stopped within " + CloseGrace.String(), Fix: "none is needed: the queue pair is made anew",
}
