package soak

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A group is processes that each own memory, and use that of the others.
type group struct {
	t           *testing.T
	route, name string
	rand        *rand.Rand
	dir         string
	board       *board
	hosts       [maxMembers]host
	members     [maxMembers]*process
	starts      int
	deck        []int
	history     []string

	faults map[string]int64
	struck int64
	tally  tally
}

func (g *group) run(t *testing.T) {
	g.t, g.dir = t, t.TempDir()
	g.board = openBoard(g.dir)
	defer g.end()
	g.connect()
	for i := range members {
		g.start(i)
	}
	g.awaitRecovery()
	g.orderAll("Rest")
	var baseline [maxMembers]Census
	for i := range members {
		time.Sleep(*peerTimeout)
		baseline[i] = order[Census](g, i, "Count", None{})
	}
	share := func(n int64) int64 { return (n + int64(*groups) - 1) / int64(*groups) }
	unfinished := func() bool { return g.struck < share(*faults) || g.board.tally().succeeded < share(*operations) }
	for unfinished() {
		g.orderAll("Work")
		for until := g.struck + 100; g.struck < until && unfinished(); {
			// Otherwise the next fault meets processes that are still dialling.
			g.strike()
			if g.rand.IntN(3) > 0 {
				g.awaitRecovery()
			}
		}
		g.orderAll("Rest")
		for i := range members {
			g.awaitNoLeak(i, baseline[i], g.slack(true))
		}
	}
	for i := range members {
		order[None](g, i, "Close", None{})
		g.awaitNoLeak(i, g.members[i].unopened, g.slack(false))
	}
}

func (g *group) end() {
	g.tally = g.board.tally()
	for i := 0; g.t.Failed() && i < members; i++ {
		sockets, _ := within(g.hosts[i].namespace, "ss", "-tinp").CombinedOutput()
		g.t.Logf("the host of member %d has:\n%s", i, sockets)
	}
	for i, p := range g.members {
		if p == nil {
			continue
		}
		if g.t.Failed() {
			p.signal(syscall.SIGCONT)
			p.signal(syscall.SIGQUIT) // It prints its goroutines.
			select {
			case <-p.exited:
			case <-time.After(5 * time.Second):
			}
		}
		p.kill()
		if g.t.Failed() {
			g.t.Logf("member %d said:\n%s", i, p.lastWords())
		}
	}
	if g.t.Failed() {
		g.t.Logf("the last faults were:\n%s", strings.Join(g.history[max(len(g.history)-10, 0):], "\n"))
	}
}

func (g *group) note(format string, args ...any) {
	g.history = append(g.history, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
	if inLab { // Its guest may be stopped before the end.
		g.t.Logf("%s, after %d operations", g.history[len(g.history)-1], g.board.tally().succeeded)
	}
}

// await fails if a member has ended by itself, as it does when it sees a breach, or if something stays amiss.
func (g *group) await(amiss func() string) {
	for end, nap := time.Now().Add(*hang), time.Millisecond; ; nap = min(2*nap, 50*time.Millisecond) {
		for i, p := range g.members {
			if p != nil && p.hasEnded() {
				_, breach, _ := strings.Cut(p.said.String(), "breach: ")
				breach, _, _ = strings.Cut(breach, "\n")
				g.t.Fatalf("member %d has ended (%v): %s", i, p.cmd.ProcessState, breach)
			}
		}
		if what := amiss(); what == "" {
			return
		} else if time.Now().After(end) {
			g.t.Fatalf("%s, after %v", what, *hang)
		}
		time.Sleep(nap)
	}
}

// awaitEach waits until a count has grown for each of some workers.
func (g *group) awaitEach(what string, among func(user, owner int) bool, count func(*progress) int64) {
	before := map[workerID]int64{}
	for id := range workerIDs {
		if among(id.user, id.owner) {
			before[id] = count(g.board.of(id))
		}
	}
	g.await(func() string {
		for id, n := range before {
			if count(g.board.of(id)) == n {
				return fmt.Sprintf("a hang: %v does not %s", id, what)
			}
		}
		return ""
	})
}

func (g *group) awaitRecovery() {
	g.awaitEach("get any further", func(int, int) bool { return true }, (*progress).successes)
}

func (g *group) awaitNoLeak(i int, baseline, slack Census) {
	var now Census
	g.await(func() string {
		if now = order[Census](g, i, "Count", None{}); !now.within(baseline, slack) {
			return fmt.Sprintf("a leak: member %d had %v, and has %v\n%s", i, baseline, now, now.Details)
		}
		return ""
	})
	if i == 0 {
		g.t.Logf("after %d faults member 0 has %v, against %v", g.struck, now, baseline)
	}
}

// A process is a Member, seen from the test.
type process struct {
	cmd      *exec.Cmd
	client   *rpc.Client
	said     bytes.Buffer
	exited   chan struct{}
	killed   bool
	unopened Census
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

// start starts a member, on the address and the file that it had before.
func (g *group) start(i int) {
	p := &process{cmd: within(g.hosts[i].namespace, append([]string{os.Args[0]}, ownFlags()...)...), exited: make(chan struct{})}
	// The C library is to keep one arena for all threads, and to unmap large blocks when they are freed.
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), roleVariable+"=member", "MALLOC_ARENA_MAX=1", "MALLOC_MMAP_THRESHOLD_=65536"), &p.said
	p.client = rpc.NewClient(pipes{must(p.cmd.StdoutPipe()), must(p.cmd.StdinPipe())})
	check(p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	g.members[i] = p
	g.starts++
	s := Setup{Member: i, Life: g.starts, Seed: g.rand.Uint64(), Route: g.route, Dir: g.dir, File: filepath.Join(g.dir, fmt.Sprint(i)), Devices: g.hosts[i].devices}
	for j, h := range g.hosts {
		s.Addrs[j] = h.addr
	}
	p.unopened = order[Census](g, i, "Open", s)
}

func (p *process) signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

// kill leaves the end of a member that has seen a breach to be noticed.
func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
	p.killed = p.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
	p.client.Close()
}

// lastWords are the end of its log, and its goroutines.
func (p *process) lastWords() string {
	said := p.said.String()
	end := strings.LastIndex(said, "\ntime=")
	return said[strings.LastIndex(said[:max(end-6000, 0)], "\n")+1:]
}

func (p *process) hasEnded() bool {
	select {
	case <-p.exited:
		return !p.killed
	default:
		return false
	}
}

func order[Out, In any](g *group, i int, method string, in In) (out Out) {
	call, answered := g.members[i].client.Go("Member."+method, in, &out, nil), false
	g.await(func() string {
		if answered = answered || len(call.Done) > 0; !answered {
			return fmt.Sprintf("a hang: member %d does not finish its %s", i, method)
		} else if call.Error != nil { // It is about to end, and to say why.
			return fmt.Sprintf("the %s of member %d has failed: %v", method, i, call.Error)
		}
		return ""
	})
	return out
}

func (g *group) orderAll(method string) {
	for i := range members {
		order[None](g, i, method, None{})
	}
}
