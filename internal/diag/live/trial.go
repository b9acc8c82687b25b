package live

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// A trial is a child process that calls the vendors' RDMA libraries, because those may hang or crash.
type trial struct {
	command []string
	timeout time.Duration // how long it may go without sending an event
}

const (
	trialTimeout   = 10 * time.Second
	maxTrialOutput = 256 << 10
)

// An event is a statement that the trial sends to its parent, as one line of JSON.
type event struct {
	Statement facts.Statement
	Values    []any
	Failure   facts.Failure // with callFailed; its Call is "" if no rule is about the call
}

// These statements record no facts by themselves, and only the last goes into the report.
const (
	stepBegins facts.Statement = "step: %v" // It names the step, in case the trial does not survive it.
	trialDone  facts.Statement = "done"
	callFailed facts.Statement = "trial: %v failed: %v"
)

// runTrial runs the trial and records its results. The child has this process's memlock limit,
// so if the subject is another process (ownLimits is false), failures that the limit explains are ignored.
func (e *examiner) runTrial(ctx context.Context, t trial, ownLimits bool) {
	output, input, err := os.Pipe()
	if err != nil {
		return
	}
	defer output.Close()
	child := exec.Command(t.command[0], t.command[1:]...)
	child.Stdout = input
	child.Env = append(key.ChildEnvironment(), "GOTRACEBACK=none")
	err = child.Start()
	input.Close()
	if err != nil {
		e.state(facts.TrialNotStarted, err)
		return
	}
	defer func() {
		_ = child.Process.Kill()
		go child.Wait() // A child that is stuck in the kernel never exits.
	}()
	stop := context.AfterFunc(ctx, func() { output.Close() })
	defer stop()

	step := "its start"
	lines := bufio.NewScanner(io.LimitReader(output, maxTrialOutput))
	for {
		_ = output.SetReadDeadline(time.Now().Add(t.timeout))
		if !lines.Scan() {
			break
		}
		var ev event
		if json.Unmarshal(lines.Bytes(), &ev) != nil || ev.Statement == "" {
			continue // A library has printed something of its own.
		}
		f := ev.Failure
		overLimit := f.Errno == syscall.ENOMEM || f.Errno == syscall.EPERM && f.Call == facts.Register
		switch {
		case ev.Statement == trialDone:
			return
		case ev.Statement == stepBegins:
			step = fmt.Sprint(ev.Values...)
		case ownLimits || !overLimit:
			e.state(ev.Statement, ev.Values...)
			if f.Call != "" {
				e.AddFailure(facts.Failure{Call: f.Call, Errno: knownErrno(f.Errno), Quote: e.Quote})
			}
		}
	}
	if os.IsTimeout(lines.Err()) {
		e.state(facts.TrialHung, step)
	} else {
		e.state(facts.TrialCrashed, step)
	}
}

// knownErrno returns 0 for an error that the doctor does not know by name. The rules then treat the failure as unexplained.
func knownErrno(errno syscall.Errno) syscall.Errno {
	for _, known := range facts.Errnos {
		if strings.Contains(strings.ReplaceAll(errno.Error(), " ", ""), known.Text) {
			return known.Errno
		}
	}
	return 0
}
