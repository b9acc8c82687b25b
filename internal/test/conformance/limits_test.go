package conformance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// capped starts an owner that the kernel ends if it takes more memory than that.
func capped(t *testing.T, limit int, o Options) *process {
	if raceEnabled() {
		t.Skip("the race detector multiplies the memory")
	}
	owner := confine(t, limit, o)
	owner.publish("r", "alloc", 2*mib)
	return owner
}

// serves checks that a new peer gets in and can work.
func serves(t *testing.T, owner *process) {
	t.Helper()
	peer := must(open(t, Options{}.config()).Dial(testContext(t), owner.addr))(t)
	checkTransfers(t, must(peer.Lookup(testContext(t), "r"))(t))
	peer.Close()
}

func descriptors(t *testing.T, p *process) int {
	return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.cmd.Process.Pid)))(t))
}

// loiter opens connections that say at most their first words, until the test ends.
func loiter(t *testing.T, addr string, n int) (leave func()) {
	var conns []net.Conn
	leave = func() {
		for _, c := range conns {
			c.Close()
		}
	}
	t.Cleanup(leave)
	for i := range n {
		conns = append(conns, must(net.Dial("tcp", addr))(t))
		_, _ = conns[i].Write([]byte([]string{"", "YN", "\x16\x03\x01\x3f\xff"}[i%3]))
	}
	return leave
}

func TestAThousandSilentConnectionsKeepNoPeerOut(t *testing.T) {
	owner := capped(t, 64*mib, Options{PeerTimeout: hangLimit})
	before := descriptors(t, owner)
	loiter(t, owner.addr, 1500)
	serves(t, owner)
	if more := descriptors(t, owner) - before; more > 512+16 {
		t.Errorf("it holds %d more descriptors", more)
	}
}

func TestPeersUpToTheLimitFitInLittleMemory(t *testing.T) {
	most := long.Choose(20, 200)
	owner := capped(t, 96*mib, Options{MaxPeers: most})
	ctx, n := testContext(t), open(t, Options{Transports: []string{"tcp"}}.config())
	for range most {
		ok(t, must(must(n.Dial(ctx, owner.addr))(t).Lookup(ctx, "r"))(t).Write(ctx, make([]byte, 100<<10), 0))
	}
	for range 20 {
		wantMessage(t, errorOf(n.Dial(ctx, owner.addr)), fmt.Sprintf("limit of %d peers", most))
	}
	n.Close()
	eventually(t, "there is room again", func() bool { return owner.stats().Peers == 0 })
	serves(t, owner)
}

func TestUnreadMessagesOfManyPeersAreLimited(t *testing.T) {
	long.Only(t)
	owner := capped(t, 320*mib, Options{})
	ctx, n, msg := testContext(t), open(t, Options{}.config()), make([]byte, mib)
	fillInbox(t, n, owner.addr)
	peer := must(n.Dial(ctx, owner.addr))(t)
	for range 3 {
		if err := peer.Send(expiresSoon(t), msg); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a message beyond the limit gave %v", err)
		}
	}
	serves(t, owner)
	invoke[[]byte](owner, "Receive", Range{})
	ok(t, peer.Send(ctx, msg))
}

// ExhaustRegions makes grants, or names, until that fails.
func (c *Child) ExhaustRegions(names bool, made *int) (err error) {
	r := c.region("r")
	for ; *made < 1<<21; *made++ {
		if names {
			err = r.Publish(strconv.Itoa(*made))
		} else {
			_, err = r.Grant(0, 8, 0)
		}
		if errors.Is(err, yonder.ErrTooLarge) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

func TestRegionsAndNamesAreLimited(t *testing.T) {
	long.Only(t)
	owner := capped(t, 768*mib, Options{})
	for _, names := range []bool{false, true} {
		equal(t, "how many more there could be", invoke[int](owner, "ExhaustRegions", names), 1<<20-1)
	}
	serves(t, owner)
	owner.kill()
}

// PostTooMuch posts far more to the peer at addr than the two processes could hold.
func (c *Child) PostTooMuch(addr string, _ *None) error {
	r, err := c.lookup(addr)
	if err != nil {
		return err
	}
	var posting sync.WaitGroup
	errs, src := make([]error, 2), make([]byte, 1024)
	for i := range errs {
		posting.Go(func() {
			q := c.node.NewQueue()
			for range 300 << 10 {
				q.Write(r, src, 0)
			}
			for range 300 {
				q.Read(r, c.region("r").bytes[i*mib:][:mib], mib)
			}
			errs[i] = errors.Join(q.Wait(context.Background()), q.Close())
		})
	}
	posting.Wait()
	return errors.Join(errs...)
}

func TestWorkInFlightIsLimitedAtBothEnds(t *testing.T) {
	long.Only(t)
	tcp := Options{Transports: []string{"tcp"}}
	owner, user := capped(t, 48*mib, tcp), capped(t, 192*mib, tcp)
	hoarded := invokeAsync[None](user, "PostTooMuch", owner.addr)
	eventually(t, "the user has connected", func() bool { return user.stats().Peers > 0 })
	// Each in turn runs ahead of the other as far as it may.
	for _, p := range []*process{owner, user} {
		p.freeze()
		<-timeoutAfter(t, timeout/2).Done()
		p.thaw()
	}
	must(hoarded())(t)
}

func TestRunningOutOfDescriptorsIsSurvived(t *testing.T) {
	for _, end := range []string{"owner", "user"} {
		t.Run(end, func(t *testing.T) {
			if end == "owner" {
				long.Only(t) // Some of the dials wait for their timeout.
			}
			owner, user := start(t, Options{PeerTimeout: timeout}), start(t, Options{PeerTimeout: timeout})
			owner.publish("r", "alloc", 2*mib)
			short := map[string]*process{"owner": owner, "user": user}[end]
			ctx := testContext(t)
			old := must(must(open(t, Options{Transports: []string{"tcp"}}.config()).Dial(ctx, owner.addr))(t).Lookup(ctx, "r"))(t)
			// It runs out at each step of a visit in turn, and says so or takes a lesser path.
			sweep := func() {
				outcomes := map[string]bool{}
				for spare := range 16 {
					short.do("LimitDescriptors", spare)
					path, err := invokeAsync[string](user, "DialAndWrite", owner.addr)()
					if err != nil && end == "user" && !strings.Contains(err.Error(), "too many open files") {
						t.Errorf("with %d to spare: %v", spare, err)
					}
					outcomes[path] = true
					ok(t, old.Store(ctx, 0, 1))
				}
				if !outcomes[""] || len(outcomes) < 3 {
					t.Errorf("the visits came to %v", outcomes)
				}
				short.do("LimitDescriptors", 1000)
				equal(t, "the path in the end", invoke[string](user, "DialAndWrite", owner.addr), "shm direct")
				eventually(t, "the visits are over", func() bool { return owner.stats().Peers == 1 })
			}
			sweep() // A node opens some of its own when it first needs them.
			before := descriptors(t, short)
			sweep()
			eventually(t, "none has leaked", func() bool { return descriptors(t, short) <= before })
		})
	}
}

func TestStrangersThatTakeTheLastDescriptorsKeepNoPeerOut(t *testing.T) {
	owner := start(t, Options{PeerTimeout: hangLimit})
	owner.publish("r", "alloc", 2*mib)
	owner.do("LimitDescriptors", 100)
	loiter(t, owner.addr, 1000)
	equal(t, "the path", invoke[string](start(t, Options{}), "DialAndWrite", owner.addr), "shm direct")
}

// LimitDescriptors leaves the process n descriptors that it can open.
func (c *Child) LimitDescriptors(n int, _ *None) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	for limit.Cur = 0; n >= 0; limit.Cur++ {
		if _, err := unix.FcntlInt(uintptr(limit.Cur), unix.F_GETFD, 0); err != nil {
			n--
		}
	}
	limit.Cur--
	return unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)
}

// DialAndWrite uses the region "r" at addr, leaves, and says by which path.
func (c *Child) DialAndWrite(addr string, path *string) error {
	p, err := c.node.Dial(context.Background(), addr)
	if err != nil {
		return err
	}
	defer p.Close()
	r, err := p.Lookup(context.Background(), "r")
	if err == nil {
		*path, err = fmt.Sprint(r.Path().Transport, " ", r.Path().Write), r.Write(context.Background(), make([]byte, mib), mib)
	}
	return err
}
