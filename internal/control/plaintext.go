package control

import (
	"net"
	"net/netip"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// addresses returns the addresses of the control connection: this node's, and then the peer's.
func (s *Session) addresses() (here, there netip.AddrPort) {
	parse := func(a net.Addr) netip.AddrPort {
		parsed, _ := netip.ParseAddrPort(a.String())
		return parsed
	}
	return parse(s.conn.tls.LocalAddr()), parse(s.conn.tls.RemoteAddr())
}

// looksLocal reports whether the control connection's other end is on this host. That may be a proxy.
func (s *Session) looksLocal() bool {
	here, there := s.addresses()
	return there.IsValid() && (there.Addr().IsLoopback() || there.Addr() == here.Addr())
}

// loopback describes a control connection that looks local, and is nil for any other.
//
// The two ends give the same description only if they share a kernel and a network namespace, and
// hold the two sockets of one connection. A proxy or a tunnel between them has connections of its own.
func (s *Session) loopback() *wire.Loopback {
	if !s.looksLocal() {
		return nil
	}
	id := host.This.Identity()
	if !id.Known() {
		return nil
	}
	dialer, listener := s.addresses()
	if !s.isDialer {
		dialer, listener = listener, dialer
	}
	return &wire.Loopback{Kernel: id.Boot, Network: id.Network, Dialer: dialer.String(), Listener: listener.String()}
}

// plaintextAllowed reports whether TCP may carry the session's data unencrypted. Both ends come to the same decision.
func plaintextAllowed(mine, theirs *wire.Hello) bool {
	switch {
	case mine.Encrypt || theirs.Encrypt:
		return false
	case mine.Plaintext && theirs.Plaintext:
		return true
	}
	return mine.Loopback != nil && theirs.Loopback != nil && *mine.Loopback == *theirs.Loopback
}

// explainEncryption adds a refusal to p if this node sets Plaintext and the path is encrypted all the same.
func (s *Session) explainEncryption(p *diag.Path) {
	if s.endpoint.Plaintext && p.Encrypted && !s.plaintext {
		diag.Refuse(p, "plaintext", diag.Finding{
			ID:       diag.PlaintextOneSided,
			Evidence: "this node sets Plaintext, and the peer does not",
			Fix:      "if the network is trusted, set Config.Plaintext, --plaintext or YONDER_PLAINTEXT=1 at the peer too",
		})
	}
}
