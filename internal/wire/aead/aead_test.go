package aead

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

var oneWay, otherWay = bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32)

func ends(t testing.TB) (near, far *Duplex) {
	return assert.Must(New(oneWay, otherWay))(t), assert.Must(New(otherWay, oneWay))(t)
}

func seal(d *Duplex, text string) []byte {
	record := make([]byte, len(text)+Overhead)
	return record[:d.Seal(record, []byte(text))]
}

func open(d *Duplex, b []byte) string {
	if record := Next(bytes.Clone(b)); record != nil {
		return string(d.Open(record))
	}
	return ""
}

func TestARecordOpensOnlyUnchangedAndInItsPlace(t *testing.T) {
	near, far := ends(t)
	first, second := seal(near, "first"), seal(near, "second")
	for bit := range 8 * len(first) {
		altered := append(bytes.Clone(first), make([]byte, MaxRecord)...)
		altered[bit/8] ^= 1 << (bit % 8)
		if got := open(far, altered); got != "" {
			t.Errorf("with bit %d flipped it opened as %q", bit, got)
		}
	}
	for _, step := range []struct {
		what   string
		at     *Duplex
		record []byte
		want   string
	}{
		{"sent back", near, first, ""},
		{"too early", far, second, ""},
		{"in its place", far, first, "first"},
		{"again", far, first, ""},
		{"the next", far, second, "second"},
	} {
		assert.Equal(t, step.what, open(step.at, step.record), step.want)
	}
}

func TestBothEndsRenewTheKeyAtTheSameRecord(t *testing.T) {
	near, far := ends(t)
	const last = 1<<22 - 1
	near.Sealer.records, far.Opener.records = last, last
	before, after := seal(near, "before"), seal(near, "after")
	assert.Equal(t, "the records", open(far, before)+" "+open(far, after), "before after")

	material, _ := hkdf.Expand(sha256.New, oneWay, "yonder records", 48)
	key, _ := hkdf.Expand(sha256.New, material[16:], "yonder records", 16)
	block, _ := aes.NewCipher(key)
	gcm, _ := cipher.NewGCM(block)
	if want := gcm.Seal([]byte{5, 0, 0, 0}, make([]byte, 12), []byte("after"), nil); !bytes.Equal(after, want) {
		t.Errorf("the first record of the second key is %x, want %x", after, want)
	}
}

// The progress thread runs the cipher without a processor, and so relies on both.
func TestTheCipherIsGosOwnAndDoesNotAllocate(t *testing.T) {
	near, far := ends(t)
	record := make([]byte, MaxRecord)
	allocations := testing.AllocsPerRun(10, func() {
		for _, n := range []int{1, 17, 1000, MaxPlaintext} {
			far.Open(record[:near.Seal(record, record[HeaderSize:][:n])])
		}
	})
	assert.Equal(t, "builtin", near.Builtin(), true)
	assert.Equal(t, "allocations", allocations, 0)
}

func FuzzOpen(f *testing.F) {
	near, _ := ends(f)
	authentic := seal(near, "authentic")
	f.Add(authentic)
	f.Add([]byte{0, 0, 0, 0})
	f.Add([]byte{255, 255, 255, 255, 1})
	f.Fuzz(func(t *testing.T, b []byte) {
		_, far := ends(t)
		assert.Equal(t, "it opens", open(far, b) != "", bytes.HasPrefix(b, authentic))
	})
}
