//go:build !static

package dl

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/testenv"
)

// source is a library that does what some of libfabric's providers do.
const source = `
#include <signal.h>
#include <stdlib.h>
static struct sigaction replaced;
static void handler(int s) {}
void take(int s) { sigaction(s, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, &replaced); }
void give_back(int s) { sigaction(s, &replaced, 0); }
void set(char *name, char *value) { setenv(name, value, 1); }
void unset(char *name) { unsetenv(name); }
char *get(char *name) { return getenv(name); }
`

type library struct {
	path                            string
	take, giveBack, set, unset, get Func
}

func compile(t *testing.T, name string) *library {
	_, err := exec.LookPath("cc")
	testenv.Need(t, "a C compiler", err)
	dir := t.TempDir()
	assert.OK(t, os.WriteFile(filepath.Join(dir, "l.c"), []byte(source), 0o600))
	l := &library{path: filepath.Join(dir, name)}
	if out, err := exec.Command("cc", "-shared", "-fPIC", "-o", l.path, filepath.Join(dir, "l.c")).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return l
}

func (l *library) load(t *testing.T) *library {
	assert.OK(t, Load(l.path, map[string]*Func{"take": &l.take, "give_back": &l.giveBack, "set": &l.set, "unset": &l.unset, "get": &l.get}))
	return l
}

func cText(s string) unsafe.Pointer { return unsafe.Pointer(&[]byte(s + "\x00")[0]) }

func (l *library) setenv(name, value string) {
	l.set.Call(uintptr(cText(name)), uintptr(cText(value)), 0, 0, 0)
}

func (l *library) expect(t *testing.T, want map[string]string) {
	t.Helper()
	for name, value := range want {
		assert.Equal(t, name, unix.BytePtrToString(At[byte](l.get.Call(uintptr(cText(name)), 0, 0, 0, 0))), value)
	}
}

func TestALibraryHasItsOwnVariablesAndTheProgramKeepsWhatItSets(t *testing.T) {
	l := compile(t, "libvendor.so").load(t)
	for _, name := range []string{"LIB_CACHE", "LIB_HIDDEN", "LIB_ERASED", "LIB_FROM_GO", "PROGRAMS"} {
		t.Setenv(name, "old")
	}
	g := Guard{Prefixes: []string{"LIB_"}, Adjust: func(variables map[string]string) {
		variables["LIB_CACHE"], variables["LIB_NEW"] = "off", "new"
		delete(variables, "LIB_HIDDEN")
	}}
	g.Run(func() {
		l.setenv("LIB_OWN", "own")
		l.unset.Call(uintptr(cText("LIB_ERASED")), 0, 0, 0, 0)
		// These stand for another thread of the program's.
		l.setenv("PROGRAMS", "from C")
		t.Setenv("LIB_FROM_GO", "from Go")
	})
	outside := map[string]string{
		"LIB_CACHE": "old", "LIB_HIDDEN": "old", "LIB_ERASED": "old", "LIB_NEW": "", "LIB_OWN": "", "PROGRAMS": "from C", "LIB_FROM_GO": "from Go",
	}
	l.expect(t, outside)

	before := takeSnapshot()
	g.Run(func() {
		l.expect(t, map[string]string{"LIB_CACHE": "off", "LIB_HIDDEN": "", "LIB_NEW": "new", "LIB_OWN": "own", "PROGRAMS": "from C"})
	})
	l.expect(t, outside)
	if after := takeSnapshot(); after.array != before.array || !slices.Equal(after.entries, before.entries) {
		t.Error("a call in which nothing is set leaves another array")
	}

	(&Guard{Prefixes: []string{"LIB_"}}).Run(func() { l.setenv("LIB_OWN", "own") })
	l.expect(t, outside)
}

func TestOnlyTheLibrarysHandlersAreRemoved(t *testing.T) {
	const first, second = 40, 41 // real-time signals that nothing sends
	original := dispositions()
	t.Cleanup(func() {
		sigaction(first, &original[first])
		sigaction(second, &original[second])
	})
	program, shared, vendor := compile(t, "libprogram.so").load(t), compile(t, "libshared.so").load(t), compile(t, "libvendor.so")
	g := Guard{Files: []string{"libshared"}}
	g.Start(func() {
		vendor.load(t).take.Call(first, 0, 0, 0, 0)
		program.take.Call(second, 0, 0, 0, 0)
	})
	now := dispositions()
	assert.Equal(t, "the signal that the library took", now[first], original[first])
	assert.Equal(t, "the program has lost the handler that it installed meanwhile", now[second] == original[second], false)
	g.Run(func() { shared.take.Call(second, 0, 0, 0, 0) })
	assert.Equal(t, "the handlers after a library that was loaded before has taken one", dispositions(), now)

	program.take.Call(first, 0, 0, 0, 0)
	now = dispositions()
	g.Close(func() { vendor.giveBack.Call(first, 0, 0, 0, 0) })
	assert.Equal(t, "the handlers after the library has put an old one back", dispositions(), now)
}
