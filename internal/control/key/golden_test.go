package key

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

func TestAKeyFileOfTheFirstVersionKeepsItsPlaceAndItsIdentity(t *testing.T) {
	path := isolate(t)
	first(t, nil)
	if made, err := os.ReadFile(path); !regexp.MustCompile(`^[0-9a-f]{64}\n$`).Match(made) {
		t.Errorf("a new file holds %q, which an earlier version may read otherwise; %v", made, err)
	}
	const stored = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f\n"
	if err := os.WriteFile(filepath.Join(os.Getenv("XDG_CONFIG_HOME"), "yonder", "key"), []byte(stored), 0o600); err != nil {
		t.Fatal(err)
	}
	const public = "3756f3b29579e6db9b337aaca2d2a2190cc203eca4ca6b3e8fd2afe2d571c5be"
	if k := first(t, nil); hex.EncodeToString(k.public) != public || k.hint != "yonder/"+public[:16] {
		t.Errorf("its public key is %x, and its hint %s", k.public, k.hint)
	}
}
