package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// This test leaves the lab's devices broken, so tools/lab/test runs it last.
func TestDoctorOnAilingVerbs(t *testing.T) {
	if os.Getenv("YONDER_LAB") == "" {
		t.Skip("it runs in the lab: see tools/lab/test")
	}
	runScripts(t, "testdata/ailing", "")
}

// diagnose FINDING COMMAND... runs the commands as a user would in one shell. The doctor, given their output, must lead with the finding.
func diagnose(ts *testscript.TestScript, args []string) {
	var script strings.Builder
	for _, command := range args[1:] {
		fmt.Fprintf(&script, "echo 'root@lab:~# %s'; %[1]s\n", command)
	}
	ts.Check(ts.Exec("bash", "-c", "exec >pasted.txt 2>&1\n"+script.String()+"true"))
	_ = ts.Exec("yonder", "doctor", "pasted.txt")
	if !strings.HasPrefix(ts.ReadFile("stdout"), args[0]+"\n") {
		ts.Fatalf("want %s for:\n%s", args[0], ts.ReadFile("pasted.txt"))
	}
}
