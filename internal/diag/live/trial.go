package live

import (
	"bufio"
	"context"
	"encoding/json"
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

// An event is what the trial sends to its parent, as one line of JSON.
type event struct {
	Kind   eventKind
	Device string
	Text   string

	Vendor, MaxSGERead int           // with deviceQueried
	Call               facts.Call    // with callFailed, if the doctor knows the call
	Errno              syscall.Errno // with callFailed
}

type eventKind int

const (
	stepBegins eventKind = iota + 1 // Text names the step, in case the trial does not survive it.
	noLibrary
	noDevices
	deviceListed
	deviceQueried
	callFailed
	fileRegistered
	fileRegisteredOnDemand
	trialDone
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
		e.quoteApart("trial: it crashed: %v", err)
		e.Note(facts.TrialBroke)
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
		if json.Unmarshal(lines.Bytes(), &ev) != nil {
			continue // A library has printed something of its own.
		}
		overLimit := ev.Errno == syscall.ENOMEM || ev.Errno == syscall.EPERM && ev.Call == facts.Register
		switch {
		case ev.Kind == trialDone:
			return
		case ev.Kind == stepBegins:
			step = ev.Text
		case ownLimits || !overLimit:
			e.addEvent(ev)
		}
	}
	if os.IsTimeout(lines.Err()) {
		e.quoteApart("trial: it hung in %s", step)
	} else {
		e.quoteApart("trial: it crashed in %s", step)
	}
	e.Note(facts.TrialBroke)
}

func (e *examiner) addEvent(ev event) {
	switch ev.Kind {
	case noLibrary:
		e.quoteApart("trial: failed to open libibverbs: %s", ev.Text)
		e.Note(facts.NoVerbsLibrary)
	case noDevices:
		e.quoteApart("trial: No IB devices found by libibverbs")
		e.Note(facts.NoDevices)
	case deviceListed:
		e.quoteApart("trial: libibverbs lists %s", ev.Device)
		e.SelectDevice(ev.Device)
		e.AddName(facts.VerbsDevices, ev.Device)
	case deviceQueried:
		e.quoteApart("trial: %s has vendor_id %#x and max_sge_rd %d", ev.Device, ev.Vendor, ev.MaxSGERead)
		device := e.SelectDevice(ev.Device)
		device.Vendor = ev.Vendor
		device.Reads = facts.Quoted(e.Recorder, ev.MaxSGERead > 0)
	case callFailed:
		e.quoteApart("trial: %s", ev.Text)
		if ev.Call != "" {
			e.AddFailure(facts.Failure{Call: ev.Call, Errno: knownErrno(ev.Errno), Quote: e.Quote})
		}
	case fileRegistered:
		e.quoteApart("trial: the file registers with %s", ev.Device)
		e.Note(facts.FileRegisters)
	case fileRegisteredOnDemand:
		e.quoteApart("trial: the file registers on demand with %s", ev.Device)
		e.Note(facts.FileRegisters, facts.FileRegistersOnDemand)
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
