package key

import (
	"encoding/base32"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

var mistakes = map[string][]string{
	unexpanded: {
		"$(cat ~/.config/yonder/key)", "$(yonder key)", "$(openssl rand -hex 32)", "$(</run/secrets/k)", "$(cat /tmp/tmp.Xk3j9aB2cD/k)",
		"$(head -c32 /dev/urandom | base64)", "$(YONDER_CLUSTER_KEY)", "`cat ~/.config/yonder/key`", "`openssl rand -base64 32`",
		"`gpg --decrypt shared.gpg`", "${KEY}", "${YONDER_CLUSTER_KEY}", "${K8S_RDMA_PSK_V2:-none}", "${var.cluster_secret}",
		"prod-${CLUSTER_SECRET}", "${FIRST_HALF}${SECOND_HALF}", "$YONDER_CLUSTER_KEY", "$my_cluster_secret", "$env:YONDER_SECRET",
		"$HOME/.config/yonder/key", "%YONDER_CLUSTER_KEY%", `%APPDATA%\yonder\key`, "{{ .Values.yonderKey }}", "{{vault_rdma_psk}}",
		"${{ secrets.YONDER_KEY }}", "<%= ENV['KEY'] %>", "#{cluster_secret}", "%(cluster_secret)s", "<your-key-goes-here>",
		"<paste the key here>", "[insert key here]", "@YONDER_CLUSTER_KEY@", "{cluster_secret_key}",
	},
	aPath: {
		"/etc/yonder/no-such-cluster.key", "/etc/yonder/keys", "/run/secrets/rdma", "~/.config/yonder/key", "./keys/production",
		"../secrets/rdma-psk", "/tmp/tmp.Xk3j9aB2cD/k", "/tmp/TestOne123456/001/key", "/gpfs/projects/astro/shared", "/lustre/u1234/Xk3j/key",
		"secrets/yonder/current", "rdma-psk-2024-v2.key", `C:\Users\ann\yonder\key`, "file:///etc/yonder/key", "/home/zoë/clé/réseau",
		"vault://kv/rdma#psk",
	},
	passphrase: {
		"correct horse battery staple", "Correct Horse Battery Staple", "correcthorsebatterystaple", "correct-horse-battery-staple",
		"The quick brown fox jumps over the lazy dog.", "purple monkey dishwasher 42", "it's a long way to Tipperary!", "my dog has 4 legs and 1 tail",
		"unbreakable encryption", "ask Marie-Thérèse Müller-Lüdenscheidt today", "Gravel-Outpost7-Lantern-Ravine", "GravelOutpostLanternRavine7!", "tundra.marble.oyster.finch", "winter_is_coming_soon_2024",
		"съешь же ещё этих булок", "der Schlüssel für unser Netz", "MySuperSecretPassword1!", "changemechangeme", "YOUR_KEY_GOES_HERE",
		"__YONDER_CLUSTER_KEY__", "password12345678password", "REPLACE_ME_WITH_A_KEY", "cat: /etc/yonder/key: No such file or directory",
	},
	repetition: {
		"xxxxxxxxxxxxxxxxxxxxxxxx", "0000000000000000", string(make([]byte, 32)),
		"0123456789abcdef", "0123456789abcdef0123456789abcdef", "1234567890123456", "abcdefghijklmnopqrstuvwxyz", "abababababababab", "deadbeefdeadbeef",
	},
}

func TestWhatIsNoKeyIsRefusedWithItsCauseWhereverItComesIn(t *testing.T) {
	for cause, texts := range mistakes {
		for _, text := range texts {
			refused := func(way string, err error) {
				t.Helper()
				if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), text) {
					t.Errorf("%q %s: got %v, want that it %s", text, way, err, cause)
				}
			}
			isolate(t)
			_, err := Find([]byte(text))
			refused("in Config.Key", err)
			_, err = Given([][]byte{[]byte(secret), []byte(text)})
			refused("in SetKeys", err)
			useKeyFile(t, text)
			_, err = Reread()
			refused("in a file", err)
			t.Setenv("YONDER_KEY_FILE", filepath.Dir(os.Getenv("YONDER_KEY_FILE")))
			if _, err = Find(nil); !strings.Contains(fmt.Sprint(err), "several words") {
				refused("in a folder", err)
			}
			if cause != repetition && len(text) >= minSize {
				_, err = Find([]byte("\x1b[1m" + text + "\x1b[0m\x00"))
				refused("with colours and a NUL", err)
			}
			if text[0] == 0 {
				continue
			}
			t.Setenv("YONDER_KEY", text)
			_, err = Find(nil)
			refused("in the variable", err)
			_, err = Find(inUTF16(text + "\r\n"))
			refused("in UTF-16", err)
		}
	}
}

func inUTF16(text string) []byte {
	b, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
	return b
}

var samples = flag.Int("keys", long.Choose(300, 3000), "how many random keys of each form to try")

// randomForms are the ways in which tools write random keys, mostly at their shortest, where words are likeliest.
func randomForms(random *rand.Rand) map[string]func() string {
	const (
		digits  = "0123456789"
		lower   = "abcdefghijklmnopqrstuvwxyz"
		upper   = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
		symbols = "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"
	)
	raw := func(n int) []byte {
		b := make([]byte, n)
		for i := range b {
			b[i] = byte(random.Uint32())
		}
		return b
	}
	from := func(alphabet string, n int) func() string {
		return func() string {
			b := make([]byte, n)
			for i := range b {
				b[i] = alphabet[random.IntN(len(alphabet))]
			}
			return string(b)
		}
	}
	grouped := func(group func() string, n int, between string) func() string {
		return func() string {
			groups := make([]string, n)
			for i := range groups {
				groups[i] = group()
			}
			return strings.Join(groups, between)
		}
	}
	syllable := func() string {
		return from("bcdfghjkmnpqrstvwxz", 1)() + from("aeiouy", 1)() + from("bcdfghjkmnpqrstvwxz", 1)()
	}
	return map[string]func() string{
		"raw, 16 bytes":          func() string { return string(raw(16)) },
		"hex, 16":                from(digits+"abcdef", 16),
		"hex, 64":                from(digits+"abcdef", 64),
		"hex with blanks":        func() string { return fmt.Sprintf("% x", raw(16)) },
		"hex with a label":       func() string { return fmt.Sprintf("yonder-cluster-key-%x", raw(16)) },
		"digits, 20":             from(digits, 20),
		"UUID":                   func() string { return fmt.Sprintf("%x-%x-%x-%x-%x", raw(4), raw(2), raw(2), raw(2), raw(6)) },
		"GUID in braces":         func() string { return fmt.Sprintf("{%X-%X-%X-%X-%X}", raw(4), raw(2), raw(2), raw(2), raw(6)) },
		"base64, 16":             func() string { return base64.StdEncoding.EncodeToString(raw(12)) },
		"base64, 24":             func() string { return base64.StdEncoding.EncodeToString(raw(16)) },
		"base64 from a slash":    func() string { return "/" + base64.StdEncoding.EncodeToString(raw(24))[1:] },
		"base64url, 22":          func() string { return base64.RawURLEncoding.EncodeToString(raw(16)) },
		"base32, 16":             func() string { return base32.StdEncoding.EncodeToString(raw(10)) },
		"base32 in groups":       grouped(from(lower+"234567", 4), 8, " "),
		"lower case, 16":         from(lower, 16),
		"lower case in groups":   grouped(from(lower, 4), 4, "-"),
		"syllables in groups":    grouped(grouped(syllable, 2, ""), 3, "-"),
		"letters and digits, 16": from(lower+upper+digits, 16),
		"a few symbols, 16":      from(lower+upper+digits+"!@#$%^&*", 16),
		"all symbols, 20":        from(lower+upper+digits+symbols, 20),
		"symbols and blanks, 20": from(lower+upper+digits+symbols+" ", 20),
		"no capitals, 20":        from(lower+digits+symbols, 20),
	}
}

func TestRandomKeysAreAccepted(t *testing.T) {
	for name := range randomForms(nil) {
		t.Run(name, func(t *testing.T) {
			next := randomForms(rand.New(rand.NewPCG(15, 1)))[name]
			var refused []string
			for range *samples {
				text := next()
				// Quotes or blanks at its ends can leave a key too short, which is another rule.
				if _, err := canonical([]byte(text), ""); err != nil && !strings.Contains(err.Error(), "bytes, and needs") {
					refused = append(refused, text)
				}
			}
			t.Logf("%s: %d of %d refused %q", name, len(refused), *samples, refused[:min(len(refused), 5)])
			if len(refused) > *samples/1e6 {
				t.Error("over one in a million are refused")
			}
		})
	}
}

func TestARandomKeyIsTheSameHoweverItIsSaved(t *testing.T) {
	for _, text := range []string{
		secret, "/9fKq2/xw0Lr+Tz8Vb1mYc4HdN7sPe6A", "/etc/q2Zxw0Lr+Tz8Vb1mYc4HdN7sPe6Aj5UoGi3RtE=", "$(k9!Zr#2q^Lw8@x&Vb)", "%Gq7xT2mZp9LwK4vRb8%",
		"<T4$k9!Zr#2q^Lw8@x>", "$Gq7xT2mZp9LwK4vRb8n", "xokwuf-9dyfbo-zaxmiP", "ohchaiQu5eiphoh3ooQueeDa", "deadbeef-face-4bad-acad-effacedfaded",
	} {
		for _, saved := range [][]byte{
			[]byte(text), []byte("\ufeff" + text + "\r\n"), []byte(`"` + text + `"`), []byte("`" + text + "`\n"),
			[]byte(text[:9] + "\r\n" + text[9:]), inUTF16(text + "\r\n"),
		} {
			assert.Equal(t, fmt.Sprintf("the key in %q", saved), string(assert.Must(canonical(saved, ""))(t)), text)
		}
	}
}

func TestAKeyIsNeverTriedAsAPath(t *testing.T) {
	isolate(t)
	t.Chdir(t.TempDir())
	t.Setenv("YONDER_KEY_FILE", secret)
	if _, err := Find(nil); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "looks like a key") || strings.Contains(err.Error(), secret) {
		t.Errorf("a key in place of its path: %v", err)
	}
	assert.OK(t, os.WriteFile(secret, []byte(secret+"1"), 0o600))
	assertKey(t, firstKey(t, nil), secret+"1") // A file whose name looks like a key is read.
	t.Setenv("YONDER_KEY", secret)
	assertKey(t, firstKey(t, nil), secret) // A key stays a key where a file has it as its name.
}

func TestAChildsEnvironmentHasNoKey(t *testing.T) {
	t.Setenv("YONDER_KEY", secret)
	t.Setenv("YONDER_KEY_FILE", secret)
	t.Setenv("YONDER_DEVICES", "absent")
	if got := ChildEnvironment(); strings.Contains(strings.Join(got, " "), secret) || !slices.Contains(got, "YONDER_DEVICES=absent") {
		t.Error("it has the key, or lacks another variable")
	}
}
