package key

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

const secret = "8f3a1c5e7b9d02468ace13579bdf0f1e"

// isolate hides the user's own keys, and returns where the default one now goes.
func isolate(t *testing.T) string {
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	t.Setenv("XDG_CONFIG_HOME", dir)
	t.Setenv("YONDER_KEY", "")
	t.Setenv("YONDER_KEY_FILE", "")
	return filepath.Join(dir, "yonder", "key")
}

func firstKey(t *testing.T, given []byte) Key {
	t.Helper()
	return assert.Must(Find(given))(t)[0]
}

// errOf drops the keys, for a test that expects a refusal.
func errOf(_ Ring, err error) error { return err }

// assertKey checks that k is the key of a secret.
func assertKey(t *testing.T, k Key, secret string) {
	t.Helper()
	assert.Equal(t, "the key from "+k.source, hex.EncodeToString(k.public), hex.EncodeToString(firstKey(t, []byte(secret)).public))
}

func useKeyFile(t *testing.T, content string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "key")
	assert.OK(t, os.WriteFile(path, []byte(content), 0o600))
	t.Setenv("YONDER_KEY_FILE", path)
}

// If this fails, nodes of different versions no longer agree on a stored key.
func TestASecretKeepsItsGoldenPublicKey(t *testing.T) {
	for secret, want := range map[string]string{
		secret: "94ec8558865b1fddc355710fe7e4580e7debdf4dddf5e598b4697cd787055438",
		// Blanks count in a key that is not text.
		" \x00\x01\x02\x03\x04\x05\x06\x07\x08\x80\x81\x82\x83\xff\n": "81cf0ecbacdf9aa185eb962bb6ffbf4cbe13b06df0c76a98dbdfa0400275527f",
	} {
		assert.Equal(t, strconv.Quote(secret), hex.EncodeToString(firstKey(t, []byte(secret)).public), want)
	}
}

func TestEachSourceOverridesTheOneBelowIt(t *testing.T) {
	path := isolate(t)
	made := firstKey(t, nil)
	stored := assert.Must(os.ReadFile(path))(t)
	assertKey(t, made, string(stored))
	useKeyFile(t, secret+"1")
	assertKey(t, firstKey(t, nil), secret+"1")
	t.Setenv("YONDER_KEY", secret+"2")
	assertKey(t, firstKey(t, nil), secret+"2")
	if firstKey(t, []byte(secret)).public.Equal(firstKey(t, nil).public) {
		t.Error("$YONDER_KEY overrode Config.Key")
	}
}

func TestABadSourceIsAnErrorAndNotSkipped(t *testing.T) {
	for _, c := range []struct{ variable, value, want string }{
		{"YONDER_KEY", "short", "$YONDER_KEY has 5 bytes"},
		{"YONDER_KEY_FILE", filepath.Join(t.TempDir(), "absent"), "no such file"},
		{"YONDER_KEY_FILE", t.TempDir(), "a folder with 0 files"},
		{"YONDER_KEY_FILE", "/dev/zero", "over the limit"},
	} {
		isolate(t)
		t.Setenv(c.variable, c.value)
		if _, err := Find(nil); err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, ErrNoDefault) {
			t.Errorf("%s=%s: got %v, want %q", c.variable, c.value, err, c.want)
		}
	}
}

func TestWithNoConfigFolderThereIsNoDefault(t *testing.T) {
	isolate(t)
	t.Setenv("HOME", "")
	for _, dir := range []string{"", "/dev/null"} {
		t.Setenv("XDG_CONFIG_HOME", dir)
		assert.ErrorIs(t, errOf(Find(nil)), ErrNoDefault)
	}
}

func TestRacingCreatorsEndWithOnePrivateKeyFile(t *testing.T) {
	path := isolate(t)
	keys, errs := make([]Ring, 16), make([]error, 16)
	var racers sync.WaitGroup
	for i := range keys {
		racers.Go(func() { keys[i], errs[i] = Find(nil) })
	}
	racers.Wait()
	assert.OK(t, errors.Join(errs...))
	assert.ErrorIs(t, Create(path), fs.ErrExist) // This one saw no file, and was then overtaken.
	stored := assert.Must(os.ReadFile(path))(t)
	for _, k := range keys {
		assertKey(t, k[0], string(stored))
	}
	for name, want := range map[string]fs.FileMode{path: 0o600, filepath.Dir(path): fs.ModeDir | 0o700} {
		assert.Equal(t, name, assert.Must(os.Stat(name))(t).Mode()&^fs.ModeSetgid, want)
	}
	assert.Equal(t, "files in the folder", len(assert.Must(os.ReadDir(filepath.Dir(path)))(t)), 1)
}

func TestAFolderHasAKeyInEachFileThatIsNotHiddenOrABackup(t *testing.T) {
	isolate(t)
	dir := t.TempDir()
	t.Setenv("YONDER_KEY_FILE", dir)
	write := func(name, content string) {
		assert.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	for _, name := range []string{"b", "a", "a~", ".data"} {
		write(name, secret+name+"\r\n")
	}
	want, _ := Given([][]byte{[]byte(secret + "a"), []byte(secret + "b")})
	assert.Equal(t, "the keys", fmt.Sprint(assert.Must(Reread())(t).IDs()), fmt.Sprint(want.IDs()))
	write("c", "short")
	assert.ErrorSays(t, errOf(Reread()), `/c" has 5 bytes`)
	write("c", "Put one key in each file here.")
	assert.ErrorSays(t, errOf(Reread()), "several words")
	for name := range strings.SplitSeq("cdefghi", "") {
		write(name, secret+name)
	}
	assert.ErrorSays(t, errOf(Reread()), "a folder with 9 files")
}

func TestRereadingMakesNoKey(t *testing.T) {
	isolate(t)
	assert.ErrorIs(t, errOf(Reread()), fs.ErrNotExist)
}

func TestAPipeGivesOnlyTheFirstKey(t *testing.T) {
	isolate(t)
	pipe := filepath.Join(t.TempDir(), "pipe")
	assert.OK(t, syscall.Mkfifo(pipe, 0o600))
	t.Setenv("YONDER_KEY_FILE", pipe)
	go os.WriteFile(pipe, []byte(secret), 0)
	firstKey(t, nil)
	assert.ErrorSays(t, errOf(Reread()), "is a pipe")
	t.Setenv("YONDER_KEY_FILE", filepath.Dir(pipe))
	assert.ErrorSays(t, errOf(Find(nil)), "is a pipe")
}

func TestAKeyHas16To4096Bytes(t *testing.T) {
	for _, c := range []struct{ secret, want string }{
		{"", "has 0 bytes"},
		{secret[:15], "has 15 bytes"},
		{`"` + secret[:15] + "\"\r\n", "has 15 bytes"},
		{strings.Repeat(" ", 32), "has 0 bytes"},
		{secret[:16], ""},
		{strings.Repeat(secret, 4096/len(secret)), ""},
		{strings.Repeat("k", 4097), "over the limit of 4096"},
	} {
		isolate(t)
		useKeyFile(t, c.secret)
		for _, given := range [][]byte{[]byte(c.secret), nil} {
			if _, err := Find(given); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("%.40q: got %v, want %q", c.secret, err, c.want)
			}
		}
	}
}
