package yonder

// Stats is a snapshot of a node. Its counts run from Open, and it encodes as JSON.
type Stats struct {
	// Peers, Regions and UnreadBytes are as they are now. Grants count as regions.
	Peers       int   `json:"peers"`
	Regions     int   `json:"regions"`
	UnreadBytes int64 `json:"unread_bytes"`
	// Connected counts the peers that have come. Lost are those of them that went with no goodbye,
	// and Rejected the handshakes that came to nothing: dialled or accepted, for a key, a limit or any other cause.
	Connected uint64 `json:"connected"`
	Lost      uint64 `json:"lost"`
	Rejected  uint64 `json:"rejected"`

	// Issued has this node's operations, once they have finished.
	Issued []Traffic `json:"issued"`
	// Served has its peers' operations on it, as they report them: within a tenth of
	// the PeerTimeout, and when they leave. The last moments of one that is lost are missing.
	Served    []Traffic  `json:"served"`
	Fallbacks []Fallback `json:"fallbacks"`
}

// Traffic counts the operations of one class that took one path. A blocking call on
// one word of a peer's that succeeds on the direct rung counts only with [Config.CountDirect].
type Traffic struct {
	Transport string `json:"transport"` // "local" for the node's own regions
	Rung      Rung   `json:"rung"`
	Class     string `json:"class"` // "read", "write", "atomic", "persist" or "message"
	// Errors are those of the Operations that failed, and Bytes what the others moved.
	Operations uint64 `json:"operations"`
	Bytes      uint64 `json:"bytes"`
	Errors     uint64 `json:"errors"`
}

// A Fallback is a refusal that this node or its peers have met, with its latest evidence.
// Count is of the connections and the Remotes that it has befallen, not of their operations.
type Fallback struct {
	Refusal
	Count uint64 `json:"count"`
}

// Stats returns what the node has done, by which paths, and which better ones were refused.
func (n *Node) Stats() Stats {
	peers := n.endpoint.Census()
	s := Stats{
		Peers: peers.Present, Regions: n.regions.Len(), UnreadBytes: n.inbox.size(),
		Connected: peers.Connected, Lost: peers.Lost, Rejected: peers.Rejected,
		Issued: []Traffic{}, Served: []Traffic{}, Fallbacks: []Fallback{},
	}
	traffic, fallbacks := n.ledger.Totals()
	for _, t := range traffic {
		side := &s.Issued
		if t.Served {
			side = &s.Served
		}
		*side = append(*side, Traffic{t.Transport, t.Rung, t.Class, t.Ops, t.Bytes, t.Errors})
	}
	for _, f := range fallbacks {
		s.Fallbacks = append(s.Fallbacks, Fallback(f))
	}
	return s
}
