package conformance

import (
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// A process is an Agent, seen from the test.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	client *rpc.Client
	addr   string
	killed bool
}

// spawn starts an agent in the given new namespaces. It ends with the test.
func spawn(t *testing.T, namespaces uintptr) *process {
	t.Helper()
	skipUnlessChosen(t)
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), agentVariable+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0"), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	if namespaces != 0 && os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	in, out := must(cmd.StdinPipe())(t), must(cmd.StdoutPipe())(t)
	if err := cmd.Start(); err != nil && namespaces != 0 {
		unavailable(t, "namespaces", err)
	} else {
		ok(t, err)
	}
	p := &process{t: t, cmd: cmd, client: rpc.NewClient(pipes{out, in})}
	t.Cleanup(func() {
		if t.Failed() {
			p.kill()
		}
		p.thaw()
		p.client.Close()
		if err := cmd.Wait(); err != nil && !p.killed {
			t.Errorf("the other process ended badly: %v", err)
		}
		// What libfabric's shm provider leaves behind when it is killed.
		left, _ := filepath.Glob(fmt.Sprintf("/dev/shm/%d:%d:*", cmd.Process.Pid, os.Getuid()))
		for _, name := range left {
			os.Remove(name)
		}
	})
	return p
}

// unavailable skips a test that the machine does not allow, except in CI.
func unavailable(t *testing.T, what string, err error) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI must allow %s: %v", what, err)
	}
	t.Skipf("this machine does not allow %s: %v", what, err)
}

// start starts an agent whose node listens on loopback, unless told otherwise.
func start(t *testing.T, o Options) *process {
	t.Helper()
	return spawn(t, 0).open(o)
}

func (p *process) open(o Options) *process {
	p.t.Helper()
	if o.Listen == "" {
		o.Listen = "127.0.0.1:0"
	}
	p.addr = order[string](p, "Open", o)
	return p
}

// later gives an agent an order, and returns a function that waits for the outcome.
func later[Out, In any](p *process, method string, in In) func() (Out, error) {
	var out Out
	call := p.client.Go("Agent."+method, in, &out, nil)
	return func() (Out, error) {
		<-call.Done
		return out, call.Error
	}
}

func order[Out, In any](p *process, method string, in In) Out {
	p.t.Helper()
	return must(later[Out](p, method, in)())(p.t)
}

func (p *process) peek(off int64, n int) []byte {
	p.t.Helper()
	return order[[]byte](p, "Peek", Range{Name: "r", Off: off, N: n})
}

func (p *process) poke(off int64, data []byte) {
	p.t.Helper()
	order[None](p, "Poke", Range{Name: "r", Off: off, Data: data})
}

func (p *process) kill() {
	p.killed = true
	_ = p.cmd.Process.Kill()
}

// freeze returns once every thread has stopped.
func (p *process) freeze() {
	p.t.Helper()
	ok(p.t, p.cmd.Process.Signal(syscall.SIGSTOP))
	eventually(p.t, "the process stops", func() bool {
		dir := fmt.Sprintf("/proc/%d/task/", p.cmd.Process.Pid)
		for _, thread := range must(os.ReadDir(dir))(p.t) {
			if stat, _ := os.ReadFile(dir + thread.Name() + "/stat"); !strings.Contains(string(stat), ") T ") {
				return false
			}
		}
		return true
	})
}

func (p *process) thaw() { _ = p.cmd.Process.Signal(syscall.SIGCONT) }
