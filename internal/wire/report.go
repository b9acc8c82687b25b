package wire

import "github.com/yonder-rdma/yonder/internal/diag"

// A Report says what the sender has done on the receiver since its last.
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

// Counts has finished operations, the bytes of those that succeeded, and how many did not.
type Counts struct {
	Ops    uint64 `json:"ops"`
	Bytes  uint64 `json:"bytes"`
	Errors uint64 `json:"errors"`
}

// A Fallback is a refusal, and how often it has been met.
type Fallback struct {
	diag.Refusal
	Count uint64 `json:"count"`
}
