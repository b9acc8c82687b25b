package launch

import (
	"context"
	"crypto/ecdh"
	"crypto/hpke"
	"crypto/rand"
	"fmt"
)

// A launcher's traffic may be unencrypted. So each rank publishes a public key, and rank 0 encrypts the job's key to each.
var (
	kem     = hpke.DHKEM(ecdh.X25519())
	kdf     = hpke.HKDFSHA256()
	aead    = hpke.ChaCha20Poly1305()
	purpose = []byte("yonder job key")
)

func (l *storeLauncher) Key(ctx context.Context, wanted bool) ([]byte, error) {
	return withContext(ctx, func() ([]byte, error) {
		private, err := kem.GenerateKey()
		if err != nil {
			return nil, err
		}
		if err := l.publish("public", private.PublicKey().Bytes()); err != nil {
			return nil, err
		}
		if l.place.Rank == 0 {
			if err := l.distributeKey(wanted); err != nil {
				return nil, err
			}
		}
		if err := l.Fence(); err != nil {
			return nil, err
		}
		sealed, err := l.get(0, fmt.Sprint("key", l.place.Rank))
		if err != nil || len(sealed) == 0 {
			return nil, err
		}
		return hpke.Open(private, kdf, aead, purpose, sealed)
	})
}

// distributeKey stores a new key for each rank, or an empty entry if no key is wanted.
func (l *storeLauncher) distributeKey(wanted bool) (err error) {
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

func (l *storeLauncher) seal(key []byte, rank int) ([]byte, error) {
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
