// Package yonder reads, writes, atomically updates and persists memory that
// belongs to another process or host. The owner's code takes no part.
//
// An owner opens a [Node], makes a [Region] and publishes it under a name or
// passes its [Handle] around. A user dials the owner, which gives a [Peer], and
// looks the region up, which gives a [Remote]. The methods of a Remote block;
// a [Queue] does the same work asynchronously, and far faster in bulk.
//
// Peers on one host share memory, and others use an RDMA adapter or TCP. Each
// path is tried before it is used, and [Remote.Path] says which was taken, what
// was refused, and why.
//
// # The contract
//
// These hold on every path. docs/contract.md has the details and the limits.
//
//   - A nil from a call or a wait means that the data is in place and visible.
//     Nothing else does.
//   - Posted operations are unordered, except by [Queue.Fence], [Queue.Send]
//     and [Queue.Persist].
//   - Atomics are applied at most once, and are atomic against all peers and
//     against the owner's use of sync/atomic.
//   - When a call or a wait returns, also by cancellation, its buffers are free.
//   - An operation that fails with [ErrUncertain] is never applied after a
//     later one from the same Node has succeeded.
//   - When [Region.Close] returns, no peer changes memory that the owner can see.
//   - A mistake fails its own operation, and the connection lives on.
//   - A dead, frozen or cut-off peer is [ErrPeerLost] within [Config.PeerTimeout].
//   - Only holders of the key get in.
package yonder
