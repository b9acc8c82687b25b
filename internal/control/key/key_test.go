package key

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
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
	k, err := Find(given)
	if err != nil {
		t.Fatal(err)
	}
	return k[0]
}

func useKeyFile(t *testing.T, content string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("YONDER_KEY_FILE", path)
}

// If this fails, nodes of different versions no longer agree on a stored key.
func TestASecretKeepsItsGoldenPublicKey(t *testing.T) {
	for secret, want := range map[string]string{
		secret: "94ec8558865b1fddc355710fe7e4580e7debdf4dddf5e598b4697cd787055438",
		// Blanks count in a key that is not text.
		" \x00\x01\x02\x03\x04\x05\x06\x07\x08\x80\x81\x82\x83\xff\n": "81cf0ecbacdf9aa185eb962bb6ffbf4cbe13b06df0c76a98dbdfa0400275527f",
	} {
		if got := hex.EncodeToString(firstKey(t, []byte(secret)).public); got != want {
			t.Errorf("%q: got %s, want %s", secret, got, want)
		}
	}
}

func TestEachSourceOverridesTheOneBelowIt(t *testing.T) {
	path := isolate(t)
	expect := func(source string, got Key, secret string) {
		if !got.public.Equal(firstKey(t, []byte(secret)).public) {
			t.Errorf("the key is from %s, not from %s", got.source, source)
		}
	}
	made := firstKey(t, nil)
	stored, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	expect("the default file", made, string(stored))
	useKeyFile(t, secret+"1")
	expect("$YONDER_KEY_FILE", firstKey(t, nil), secret+"1")
	t.Setenv("YONDER_KEY", secret+"2")
	expect("$YONDER_KEY", firstKey(t, nil), secret+"2")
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
		if _, err := Find(nil); !errors.Is(err, ErrNoDefault) {
			t.Errorf("in %q: got %v", dir, err)
		}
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
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	if err := Create(path); !errors.Is(err, fs.ErrExist) {
		t.Fatalf("one that saw no file, and was then overtaken, got %v", err)
	}
	stored := firstKey(t, nil)
	for i, k := range keys {
		if !k[0].public.Equal(stored.public) {
			t.Errorf("creator %d has a key of its own", i)
		}
	}
	for name, want := range map[string]fs.FileMode{path: 0o600, filepath.Dir(path): fs.ModeDir | 0o700} {
		if info, err := os.Stat(name); err != nil {
			t.Error(err)
		} else if got := info.Mode() &^ fs.ModeSetgid; got != want {
			t.Errorf("%s has mode %v, want %v", name, got, want)
		}
	}
	if left, err := os.ReadDir(filepath.Dir(path)); len(left) != 1 {
		t.Errorf("the folder holds %v, %v", left, err)
	}
}

func TestAFolderHasAKeyInEachFileThatIsNotHiddenOrABackup(t *testing.T) {
	isolate(t)
	dir := t.TempDir()
	t.Setenv("YONDER_KEY_FILE", dir)
	write := func(name, content string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{"b", "a", "a~", ".data"} {
		write(name, secret+name+"\r\n")
	}
	want, _ := Given([][]byte{[]byte(secret + "a"), []byte(secret + "b")})
	if got, err := Reread(); err != nil || !slices.Equal(got.IDs(), want.IDs()) {
		t.Errorf("got %v, %v, want %v", got.IDs(), err, want.IDs())
	}
	write("c", "short")
	if _, err := Reread(); err == nil || !strings.Contains(err.Error(), `/c" has 5 bytes`) {
		t.Errorf("with a bad key among them: %v", err)
	}
	write("c", "Put one key in each file here.")
	if _, err := Reread(); err == nil || !strings.Contains(err.Error(), "several words") {
		t.Errorf("with a note among them: %v", err)
	}
	for name := range strings.SplitSeq("cdefghi", "") {
		write(name, secret+name)
	}
	if _, err := Reread(); err == nil || !strings.Contains(err.Error(), "a folder with 9 files") {
		t.Errorf("with too many: %v", err)
	}
}

func TestRereadingMakesNoKey(t *testing.T) {
	isolate(t)
	if _, err := Reread(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestAPipeGivesOnlyTheFirstKey(t *testing.T) {
	isolate(t)
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("YONDER_KEY_FILE", pipe)
	go os.WriteFile(pipe, []byte(secret), 0)
	firstKey(t, nil)
	if _, err := Reread(); err == nil || !strings.Contains(err.Error(), "is a pipe") {
		t.Errorf("reading it again: %v", err)
	}
	t.Setenv("YONDER_KEY_FILE", filepath.Dir(pipe))
	if _, err := Find(nil); err == nil || !strings.Contains(err.Error(), "is a pipe") {
		t.Errorf("in a folder: %v", err)
	}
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
