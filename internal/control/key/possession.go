package key

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"slices"
)

// Has reports whether k is one of the ring's keys.
func (r Ring) Has(k Key) bool {
	return slices.ContainsFunc(r, func(mine Key) bool { return mine.public.Equal(k.public) })
}

// Prove returns, for each key, what shows that one end of conn holds it. The proofs are of no use elsewhere.
func (r Ring) Prove(conn *tls.Conn, dialled bool) (proofs [][]byte) {
	for _, k := range r {
		mac := hmac.New(sha256.New, k.possession)
		mac.Write(challenge(conn, dialled))
		proofs = append(proofs, mac.Sum(nil))
	}
	return proofs
}

// Proved returns a key of the ring that one of the proofs is for. The other arguments are those of their Prove.
func (r Ring) Proved(proofs [][]byte, conn *tls.Conn, dialled bool) (Key, bool) {
	for i, want := range r.Prove(conn, dialled) {
		if slices.ContainsFunc(proofs, func(proof []byte) bool { return hmac.Equal(proof, want) }) {
			return r[i], true
		}
	}
	return Key{}, false
}
