package launch

import (
	"context"
	"crypto/ecdh"
	"crypto/hpke"
	"crypto/rand"
	"fmt"
)

// A launcher's traffic may be in the clear. So each rank publishes a public key, and rank 0 seals the job's to each.
var (
	kem, kdf, aead = hpke.DHKEM(ecdh.X25519()), hpke.HKDFSHA256(), hpke.ChaCha20Poly1305()
	purpose        = []byte("yonder job key")
)

func (l *storing) Key(ctx context.Context, wanted bool) ([]byte, error) {
	return patiently(ctx, func() ([]byte, error) {
		private, err := kem.GenerateKey()
		if err == nil {
			err = l.put("public", private.PublicKey().Bytes())
		}
		if err == nil {
			err = l.Fence()
		}
		if err == nil && l.place.Rank == 0 {
			err = l.dealKey(wanted)
		}
		if err == nil {
			err = l.Fence()
		}
		if err != nil {
			return nil, err
		}
		sealed, err := l.get(0, fmt.Sprint("key", l.place.Rank))
		if err != nil || len(sealed) == 0 {
			return nil, err
		}
		return hpke.Open(private, kdf, aead, purpose, sealed)
	})
}

func (l *storing) dealKey(wanted bool) (err error) {
	key := []byte(rand.Text())
	for rank := 0; rank < l.place.Size && err == nil; rank++ {
		var sealed []byte
		if wanted {
			sealed, err = l.seal(key, rank)
		}
		if err == nil {
			err = l.put(fmt.Sprint("key", rank), sealed)
		}
	}
	return err
}

func (l *storing) seal(key []byte, rank int) ([]byte, error) {
	theirs, err := l.get(rank, "public")
	if err != nil {
		return nil, err
	}
	public, err := kem.NewPublicKey(theirs)
	if err != nil {
		return nil, fmt.Errorf("rank %d: %w", rank, err)
	}
	return hpke.Seal(public, kdf, aead, purpose, key)
}
