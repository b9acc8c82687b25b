package key

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestAKeyFileOfTheFirstVersionKeepsItsPlaceAndItsIdentity(t *testing.T) {
	path := isolate(t)
	firstKey(t, nil)
	if made, err := os.ReadFile(path); !regexp.MustCompile(`^[0-9a-f]{64}\n$`).Match(made) {
		t.Errorf("a new file holds %q, which an earlier version may read otherwise; %v", made, err)
	}
	const stored = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f\n"
	assert.OK(t, os.WriteFile(filepath.Join(os.Getenv("XDG_CONFIG_HOME"), "yonder", "key"), []byte(stored), 0o600))
	const public = "3756f3b29579e6db9b337aaca2d2a2190cc203eca4ca6b3e8fd2afe2d571c5be"
	if k := firstKey(t, nil); hex.EncodeToString(k.public) != public || k.alpn != "yonder/"+public[:16] {
		t.Errorf("its public key is %x, and its ALPN name %s", k.public, k.alpn)
	}
}

// The ids are those that the first release derives from the same files.
func TestABinaryKeyThatBeginsLikeAByteOrderMarkKeepsItsIdentity(t *testing.T) {
	isolate(t)
	for content, want := range map[string]string{
		"\xff\xfe\x9d\x41\x07\xb3\x5c\xe8\x21\x7a\xc4\x66\x10\x93\xaf\x52":   "4193a837ddb8fc9b", // valid UTF-16LE
		"\xfe\xff\x9d\x41\x07\xb3\x5c\xe8\x21\x7a\xc4\x66\x10\x93\xaf\x52":   "5df95b137ff92539", // valid UTF-16BE
		"\xff\xfe\x9d\x41\x07\xb3\x5c\xe8\x21\x7a\xc4\x66\x10\x93\xaf\x52\n": "9cb353d674f4e01a", // an odd length
		"\xff\xfe\x9d\x41\x07\x00\x5c\xe8\x21\x7a\xc4\x66\x10\x93\xaf\x52":   "33a158bc6c18a92c", // a control character
		"\xff\xfe\x9d\xd8\x07\xb3\x5c\xdc\x21\x7a\xc4\x66\x10\x93\xaf\xd9":   "82ffad9959092c35", // lone surrogates
		"\xff\xfe\x9d\xdc\x07\xdd\x5c\xd8\x21\xde\xc4\x66\x10\x93\xaf\x52":   "50a63d2e0eb3e02b", // two low surrogates, and a pair
		"\xfe\xff\xdc\x41\xdf\xb3\x5c\xe8\x21\x7a\xc4\x66\x10\x93\xaf\x52":   "b729f11569847f89", // two low surrogates
		"\xef\xbb\xbf\x41\x97\xb3\x5c\xe8\x21\x7a\xc4\x66\x70\x93\xaf\x52":   "5806795a3d967feb", // invalid UTF-8
		"\xff\xfe0x\"m\x00 bC8Q\xefN-a[B":                                    "2fcafa54b0d077bf", // two words, by chance
	} {
		useKeyFile(t, content)
		assert.Equal(t, hex.EncodeToString([]byte(content)), hex.EncodeToString(firstKey(t, nil).public[:8]), want)
	}
}
