package yonder

import (
	"os/exec"
	"strings"
	"testing"
)

// A post or a direct access takes a few nanoseconds, and a call that is not inlined adds about one.
func TestTheFastPathsInline(t *testing.T) {
	out, err := exec.Command("go", "build", "-gcflags=-m", ".").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	expect := func(decision string, names ...string) {
		for _, name := range names {
			if !strings.Contains(string(out), decision+name+"\n") {
				t.Errorf("the compiler does not say %q", decision+name)
			}
		}
	}
	expect("can inline (*Queue).", "Read", "Write", "ReadRegion", "WriteRegion", "Add", "Store", "FetchAdd", "CompareAndSwap", "Load")
	expect("can inline (*Remote).", "CompareAndSwap", "Swap")
	expect("inlining call to ", "memory.Stamp.Live", "progress.(*Gate).FastPathOpen", "queue.(*Target).HoldsWord", "node.(*Remote).Maps")
}
