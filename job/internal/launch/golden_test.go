package launch

import (
	"crypto/ecdh"
	"crypto/hpke"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/golden"
)

func TestTheRendezvousKeepsItsProtocol(t *testing.T) {
	golden.JSON[joinRequest](t, `{"job":"j","rank":1,"size":3,"card":"aGk=","others":[2,0]}`)
	golden.JSON[joinReply](t, `{"error":"why","cards":["aGk="]}`)
}

// The test plays rank 1, and spells out the names of the entries and the ciphers.
func TestALaunchersStoreKeepsItsEntries(t *testing.T) {
	private := assert.Must(hpke.DHKEM(ecdh.X25519()).GenerateKey())(t)
	shared := new(table)
	shared.texts.Store("yonder-public-1", "x"+encoding.EncodeToString(private.PublicKey().Bytes()))
	shared.texts.Store("yonder-card-1", "xPz8_Pw")
	alone := func() *storeLauncher {
		shared.fences[0].Add(1)
		return &storeLauncher{&rankStore{table: shared}, Place{"pmi", 0, 2}}
	}
	cards, err := alone().Exchange(t.Context(), []byte(">>>>"), []int{1})
	if mine, _ := shared.texts.Load("yonder-card-0"); err != nil || string(cards[0]) != "????" || mine != "xPj4-Pg" {
		t.Errorf("it has put %q, and got %q, %v", mine, cards, err)
	}

	shared.fences[1].Add(1)
	key := assert.Must(alone().Key(t.Context(), true))(t)
	text, _ := shared.Get(0, "yonder-key1-0")
	sealed, _ := encoding.DecodeString(text[1:])
	if got, err := hpke.Open(private, hpke.HKDFSHA256(), hpke.ChaCha20Poly1305(), []byte("yonder job key"), sealed); string(got) != string(key) {
		t.Errorf("rank 1 has got %q, %v; want %q", got, err, key)
	}
}
