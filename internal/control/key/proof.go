package key

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"slices"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// An Identity is a key pair that only one node has, and its node id is a hash of the public half. Peers
// must prove their ids, because one that could pose as another node could end that node's sessions.
type Identity struct {
	public  ed25519.PublicKey
	private ed25519.PrivateKey
}

// NewIdentity returns a random identity.
func NewIdentity() (i Identity) {
	i.public, i.private, _ = ed25519.GenerateKey(nil)
	return i
}

// ID returns the node's id.
func (i Identity) ID() wire.NodeID { return idOf(i.public) }

func idOf(public []byte) wire.NodeID {
	sum := sha256.Sum256(public)
	return wire.NodeID(sum[:])
}

// Prove returns a proof that one end of conn has this identity. It is valid for that end of that connection only.
func (i Identity) Prove(conn *tls.Conn, isDialer bool) []byte {
	return slices.Concat(i.public, ed25519.Sign(i.private, challenge(conn, isDialer)))
}

// Proves reports whether proof shows that the given end of conn is the node with the id.
func Proves(proof []byte, id wire.NodeID, conn *tls.Conn, isDialer bool) bool {
	const split = ed25519.PublicKeySize
	return len(proof) > split && idOf(proof[:split]) == id && ed25519.Verify(proof[:split], challenge(conn, isDialer), proof[split:])
}

// challenge returns the bytes that one end of conn signs.
func challenge(conn *tls.Conn, isDialer bool) []byte { return EndSecret(conn, "", isDialer) }

// EndSecret is Secret for a secret that also differs between the two ends.
func EndSecret(conn *tls.Conn, label string, ofDialer bool) []byte {
	if ofDialer {
		return Secret(conn, label+"dialler")
	}
	return Secret(conn, label+"listener")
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

// Has reports whether k is one of the ring's keys.
func (r Ring) Has(k Key) bool {
	return slices.ContainsFunc(r, func(mine Key) bool { return mine.public.Equal(k.public) })
}

// Prove returns, for each key, a proof that one end of conn holds it. The proofs are valid on that connection only.
func (r Ring) Prove(conn *tls.Conn, isDialer bool) (proofs [][]byte) {
	for _, k := range r {
		mac := hmac.New(sha256.New, k.proofKey)
		mac.Write(challenge(conn, isDialer))
		proofs = append(proofs, mac.Sum(nil))
	}
	return proofs
}

// Proved returns a key of the ring that the given end of conn has proved to hold.
func (r Ring) Proved(proofs [][]byte, conn *tls.Conn, isDialer bool) (Key, bool) {
	for i, want := range r.Prove(conn, isDialer) {
		if slices.ContainsFunc(proofs, func(proof []byte) bool { return hmac.Equal(proof, want) }) {
			return r[i], true
		}
	}
	return Key{}, false
}
