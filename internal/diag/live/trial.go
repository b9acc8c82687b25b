package live

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/control/key"
)

const (
	maxTrial = 256 << 10 // bytes of output
	finished = "trial: done"
)

// patience is how long a trial may go without a word.
var patience = 10 * time.Second

// runTrial has another process call the vendors' libraries, which may hang or crash.
func (s *snapshot) runTrial(ctx context.Context, command []string, ownLimits bool) {
	output, input, err := os.Pipe()
	if err != nil {
		return
	}
	defer output.Close()
	child := exec.Command(command[0], command[1:]...)
	child.Stdout = input
	child.Env = append(key.ChildEnvironment(), "GOTRACEBACK=none")
	err = child.Start()
	input.Close()
	if err != nil {
		s.trial("it crashed: %v", err)
		return
	}
	// One that is stuck in the kernel cannot be waited for.
	defer func() { _ = child.Process.Kill(); go child.Wait() }()
	defer context.AfterFunc(ctx, func() { output.Close() })()
	var text []byte
	for piece := make([]byte, 4096); err == nil && len(text) < maxTrial && !strings.HasSuffix(string(text), finished+"\n"); {
		_ = output.SetReadDeadline(time.Now().Add(patience))
		var n int
		n, err = output.Read(piece)
		text = append(text, piece[:n]...)
	}
	s.line("")
	last := "its start"
	for line := range strings.Lines(string(text)) {
		if step, ok := strings.CutPrefix(line, "step: "); ok {
			last = step
		} else if ownLimits || !strings.Contains(line, unix.ENOMEM.Error()) && !strings.Contains(line, "ibv_reg_mr: "+unix.EPERM.Error()) {
			s.line("%s", line)
		}
	}
	if !strings.HasSuffix(string(text), finished+"\n") {
		s.line("")
		s.trial("it %s in %s", map[bool]string{true: "hung", false: "crashed"}[os.IsTimeout(err)], last)
	}
}

// trial writes a result and a blank line, so that what follows is not taken for the rest of it.
func (s *snapshot) trial(format string, args ...any) {
	s.line("trial: %s", fmt.Sprintf(format, args...))
	s.line("")
}
