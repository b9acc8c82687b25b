package wire

import "github.com/yonder-rdma/yonder/internal/diag"

// A Report counts the sender's operations on the receiver's regions since its last report.
type Report struct {
	Tallies   []Tally    `json:"tallies,omitempty"`
	Fallbacks []Fallback `json:"fallbacks,omitempty"`
}

// A Tally counts the operations of one class on one rung.
type Tally struct {
	Rung  diag.Rung `json:"rung"`
	Class string    `json:"class"`
	Counts
}

// Counts holds the number of finished operations, the bytes of those that succeeded, and the number that failed.
type Counts struct {
	Ops    uint64 `json:"ops"`
	Bytes  uint64 `json:"bytes"`
	Errors uint64 `json:"errors"`
}

// A Fallback is a refusal, and how often it has occurred.
type Fallback struct {
	diag.Refusal
	Count uint64 `json:"count"`
}
