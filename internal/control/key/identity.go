package key

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/tls"
	"slices"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// An Identity is one node's own key, from which it has its id. Every peer knows
// that id, and one that could pass for it could end the node's sessions with others.
type Identity struct {
	public  ed25519.PublicKey
	private ed25519.PrivateKey
}

// NewIdentity draws one at random.
func NewIdentity() (i Identity) {
	i.public, i.private, _ = ed25519.GenerateKey(nil)
	return i
}

// ID returns the node's.
func (i Identity) ID() wire.NodeID { return idOf(i.public) }

func idOf(public []byte) wire.NodeID {
	sum := sha256.Sum256(public)
	return wire.NodeID(sum[:])
}

// Prove returns what shows the id to be that of one end of conn, and is of no use elsewhere.
func (i Identity) Prove(conn *tls.Conn, dialled bool) []byte {
	return slices.Concat(i.public, ed25519.Sign(i.private, challenge(conn, dialled)))
}

// Proves reports whether proof is from Prove, with the same arguments, by the node with the id.
func Proves(proof []byte, id wire.NodeID, conn *tls.Conn, dialled bool) bool {
	const split = ed25519.PublicKeySize
	return len(proof) > split && idOf(proof[:split]) == id && ed25519.Verify(proof[:split], challenge(conn, dialled), proof[split:])
}

func challenge(conn *tls.Conn, dialled bool) []byte {
	if dialled {
		return Secret(conn, "dialler")
	}
	return Secret(conn, "listener")
}

// Secret returns 32 bytes that only the two ends of conn know, and that differ by label.
func Secret(conn *tls.Conn, label string) []byte {
	state := conn.ConnectionState()
	secret, err := state.ExportKeyingMaterial("EXPORTER-yonder", []byte(label), 32)
	if err != nil {
		panic(err) // TLS 1.3 always has an exporter.
	}
	return secret
}
