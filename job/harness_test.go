package job

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
)

// hang is how long a test waits before it takes something to be stuck.
const hang = 3 * time.Minute

// programs are what a rank may do between Join and Leave.
var programs = map[string]func(ctx context.Context, j *Job) error{}

var started = time.Now()

// TestMain runs the tests, or one rank if $JOB_PROGRAM is set. A rank prints its first error and exits with 1.
func TestMain(m *testing.M) {
	program := programs[os.Getenv("JOB_PROGRAM")]
	if program == nil {
		os.Exit(m.Run())
	}
	duration := func(name string, usual time.Duration) time.Duration {
		if d, err := time.ParseDuration(os.Getenv(name)); err == nil {
			return d
		}
		return usual
	}
	ctx, cancel := context.WithTimeout(context.Background(), duration("JOB_DEADLINE", hang))
	defer cancel()
	j, err := Join(ctx, yonder.Config{Listen: os.Getenv("JOB_LISTEN"), PeerTimeout: duration("JOB_TIMEOUT", hang/2)})
	if err == nil {
		err = program(ctx, j)
	}
	if err == nil {
		err = j.Leave(ctx)
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// environment has nothing of the tests' own launcher, key or devices.
func environment(t *testing.T, more ...string) []string {
	return append([]string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin", "HOME=" + t.TempDir(), "YONDER_DEVICES=absent", "GORACE=halt_on_error=1 atexit_sleep_ms=0"}, more...)
}

// A cluster starts ranks that meet on loopback.
type cluster struct {
	t       *testing.T
	env     []string
	command []string
}

func newCluster(t *testing.T, program string, size int, more ...string) cluster {
	l := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer l.Close()
	env := environment(t, "JOB_PROGRAM="+program, fmt.Sprint("YONDER_SIZE=", size), "YONDER_ROOT="+l.Addr().String(), "YONDER_KEY=7d0c1f5e9a2b44c8b6e3")
	return cluster{t, append(env, more...), os.Args[:1]}
}

type process struct {
	*exec.Cmd
	output bytes.Buffer
}

func (c cluster) start(rank int, more ...string) *process {
	p := &process{Cmd: exec.CommandContext(c.t.Context(), c.command[0], c.command[1:]...)}
	p.Env = slices.Concat(c.env, []string{fmt.Sprint("YONDER_RANK=", rank)}, more)
	p.Stdout, p.Stderr = &p.output, &p.output
	ok(c.t, p.Start())
	c.t.Cleanup(func() { _ = p.Wait() })
	return p
}

// end returns what the process has printed, and whether it has succeeded.
func (p *process) end() (string, bool) {
	err := p.Wait()
	return p.output.String(), err == nil
}

func (c cluster) startAll(size int) (all []*process) {
	for rank := range size {
		all = append(all, c.start(rank))
	}
	return all
}

func succeed(t *testing.T, all ...*process) (output string) {
	t.Helper()
	for i, p := range all {
		printed, succeeded := p.end()
		output += printed
		if !succeeded {
			t.Fatalf("process %d: %s", i, printed)
		}
	}
	return output
}

func (p *process) fails(t *testing.T, parts ...string) {
	t.Helper()
	printed, succeeded := p.end()
	for _, part := range parts {
		if succeeded || !strings.Contains(printed, part) {
			t.Errorf("got %q\nwant a failure that says %q", printed, part)
		}
	}
}

// isolated runs a shell script with a network, a host name and process ids of its own, which all end with it.
func isolated(t *testing.T, env []string, script string, args ...string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), hang)
	defer cancel()
	run := func(script string) ([]byte, error) {
		cmd := exec.CommandContext(ctx, "unshare", "--map-root-user", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc",
			"bash", "-ec", "ip link set lo up; hostname localhost; mount -t tmpfs none /run; "+script, "script")
		cmd.Args = append(cmd.Args, args...)
		cmd.Env = env
		cmd.WaitDelay = time.Second
		return cmd.CombinedOutput()
	}
	if out, err := run("true"); err != nil {
		unavailable(t, "namespaces", fmt.Errorf("%w: %s", err, out))
	}
	out, err := run(script)
	return string(out), err
}

// unavailable skips a test that the machine does not allow, except in CI.
func unavailable(t *testing.T, what string, err error) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI must have %s: %v", what, err)
	}
	t.Skipf("this machine does not have %s: %v", what, err)
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		ok(t, err)
		return v
	}
}

// sure and expect panic on failure. They are for ranks, which have no testing.T.
func sure[T any](v T, err error) T {
	expect(err == nil, fmt.Sprint(err))
	return v
}

func expect(holds bool, what string) {
	if !holds {
		panic("it is not so that " + what)
	}
}
