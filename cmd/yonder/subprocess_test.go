package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestTheSecondProcessHasNoKeyInItsEnvironmentOrArguments(t *testing.T) {
	t.Setenv("YONDER_KEY", aKey)
	t.Setenv("YONDER_DEVICES", "absent")
	bench := exec.Command("yonder", "bench", "--transport", "tcp", "--workload", "get8", "--sample-time", "10s")
	assert.OK(t, bench.Start())
	defer func() { _, _ = bench.Process.Kill(), bench.Wait() }()
	var shown []byte
	await(t, func() string {
		statuses, _ := filepath.Glob("/proc/[0-9]*/status")
		for _, path := range statuses {
			status, _ := os.ReadFile(path)
			if !strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", bench.Process.Pid)) {
				continue
			}
			arguments, _ := os.ReadFile(filepath.Dir(path) + "/cmdline")
			environment, _ := os.ReadFile(filepath.Dir(path) + "/environ")
			if bytes.Contains(arguments, []byte("--child")) && len(environment) > 0 {
				shown = append(arguments, environment...)
				return "found"
			}
		}
		return "no second process"
	}, "found")
	if bytes.Contains(shown, []byte("YONDER_KEY")) || bytes.Contains(shown, []byte(aKey)) {
		t.Error("it has a key")
	}
}
