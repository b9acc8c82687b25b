package conformance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// startCappedOwner starts an owner of the region "r" that the kernel kills if it takes more than limit bytes.
func startCappedOwner(t *testing.T, limit int, o Options) *process {
	skipUnderRace(t, "a process takes several times the memory")
	owner := startInCgroup(t, limit, o)
	owner.publish("r", "alloc", 2*mib)
	return owner
}

// wantServing checks that a new peer gets in and can work.
func wantServing(t *testing.T, owner *process) {
	t.Helper()
	peer := assert.Must(open(t, Options{}.config()).Dial(testContext(t), owner.addr))(t)
	checkTransfers(t, assert.Must(peer.Lookup(testContext(t), "r"))(t))
	peer.Close()
}

// openSilentConnections opens connections that send at most a few bytes, and stay open until the test ends.
func openSilentConnections(t *testing.T, addr string, n int) {
	for i := range n {
		c := assert.Must(net.Dial("tcp", addr))(t)
		t.Cleanup(func() { c.Close() })
		_, _ = c.Write([]byte([]string{"", "YN", "\x16\x03\x01\x3f\xff"}[i%3]))
	}
}

func TestAThousandSilentConnectionsKeepNoPeerOut(t *testing.T) {
	owner := startCappedOwner(t, 64*mib, Options{PeerTimeout: hangLimit})
	before := owner.descriptors()
	openSilentConnections(t, owner.addr, 1500)
	wantServing(t, owner)
	if more := owner.descriptors() - before; more > 512+16 {
		t.Errorf("it holds %d more descriptors", more)
	}
}

func TestPeersUpToTheLimitFitInLittleMemory(t *testing.T) {
	most := long.Choose(20, 200)
	owner := startCappedOwner(t, 96*mib, Options{MaxPeers: most})
	ctx := testContext(t)
	n := open(t, Options{Transports: []string{"tcp"}}.config())
	for range most {
		assert.OK(t, dialRegion(t, n, owner.addr, "r").Write(ctx, make([]byte, 100<<10), 0))
	}
	for range 20 {
		assert.ErrorSays(t, errorOf(n.Dial(ctx, owner.addr)), fmt.Sprintf("limit of %d peers", most))
	}
	n.Close()
	assert.Eventually(t, "there is room again", func() bool { return owner.stats().Peers == 0 })
	wantServing(t, owner)
}

func TestUnreadMessagesOfManyPeersAreLimited(t *testing.T) {
	long.Only(t)
	owner := startCappedOwner(t, 320*mib, Options{})
	ctx := testContext(t)
	n := open(t, Options{}.config())
	msg := make([]byte, mib)
	fillInbox(t, n, owner.addr)
	peer := assert.Must(n.Dial(ctx, owner.addr))(t)
	for range 3 {
		if err := peer.Send(expiresSoon(t), msg); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a message beyond the limit gave %v", err)
		}
	}
	wantServing(t, owner)
	invoke[[]byte](owner, "Receive", Range{})
	assert.OK(t, peer.Send(ctx, msg))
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
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func TestRegionsAndNamesAreLimited(t *testing.T) {
	long.Only(t)
	owner := startCappedOwner(t, 768*mib, Options{})
	for _, names := range []bool{false, true} {
		assert.Equal(t, "how many more there could be", invoke[int](owner, "ExhaustRegions", names), 1<<20-1)
	}
	wantServing(t, owner)
	owner.kill()
}

// PostTooMuch posts far more to the peer at addr than the two processes could hold.
func (c *Child) PostTooMuch(addr string, _ *None) error {
	r, err := c.lookup(addr)
	if err != nil {
		return err
	}
	errs, src := make([]error, 2), make([]byte, 1024)
	concurrently(len(errs), func(g int) {
		q := c.node.NewQueue()
		for range 300 << 10 {
			q.Write(r, src, 0)
		}
		for range 300 {
			q.Read(r, c.region("r").bytes[g*mib:][:mib], mib)
		}
		errs[g] = errors.Join(q.Wait(context.Background()), q.Close())
	})
	return errors.Join(errs...)
}

func TestWorkInFlightIsLimitedAtBothEnds(t *testing.T) {
	long.Only(t)
	tcp := Options{Transports: []string{"tcp"}}
	owner, user := startCappedOwner(t, 48*mib, tcp), startCappedOwner(t, 192*mib, tcp)
	posted := invokeAsync[None](user, "PostTooMuch", owner.addr)
	assert.Eventually(t, "the user has connected", func() bool { return user.stats().Peers > 0 })
	// Each in turn runs ahead of the other as far as it may.
	for _, p := range []*process{owner, user} {
		p.freeze()
		<-timeoutAfter(t, timeout/2).Done()
		p.thaw()
	}
	assert.Must(posted())(t)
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
			old := dialRegion(t, open(t, Options{Transports: []string{"tcp"}}.config()), owner.addr, "r")
			// The process runs out at each step of a dial in turn, and either says so or takes a slower path.
			sweep := func() {
				outcomes := map[string]bool{}
				for spare := range 16 {
					short.do("LimitDescriptors", spare)
					path, err := invokeAsync[string](user, "DialAndWrite", owner.addr)()
					if err != nil && end == "user" && !strings.Contains(err.Error(), "too many open files") {
						t.Errorf("with %d to spare: %v", spare, err)
					}
					outcomes[path] = true
					assert.OK(t, old.Store(ctx, 0, 1))
				}
				if !outcomes[""] || len(outcomes) < 3 {
					t.Errorf("the dials came to %v", outcomes)
				}
				short.do("LimitDescriptors", 1000)
				assert.Equal(t, "the path in the end", invoke[string](user, "DialAndWrite", owner.addr), "shm direct")
				assert.Eventually(t, "the sessions have ended", func() bool { return owner.stats().Peers == 1 })
			}
			sweep() // A node opens some of its own when it first needs them.
			before := short.descriptors()
			sweep()
			assert.Eventually(t, "none has leaked", func() bool { return short.descriptors() <= before })
		})
	}
}

func TestStrangersThatTakeTheLastDescriptorsKeepNoPeerOut(t *testing.T) {
	owner := start(t, Options{PeerTimeout: hangLimit})
	owner.publish("r", "alloc", 2*mib)
	owner.do("LimitDescriptors", 100)
	openSilentConnections(t, owner.addr, 1000)
	assert.Equal(t, "the path", invoke[string](start(t, Options{}), "DialAndWrite", owner.addr), "shm direct")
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

// DialAndWrite uses the region "r" at addr, closes the session, and reports the path.
func (c *Child) DialAndWrite(addr string, path *string) error {
	p, err := c.node.Dial(context.Background(), addr)
	if err != nil {
		return err
	}
	defer p.Close()
	r, err := p.Lookup(context.Background(), "r")
	if err != nil {
		return err
	}
	*path = fmt.Sprint(r.Path().Transport, " ", r.Path().Write)
	return r.Write(context.Background(), make([]byte, mib), mib)
}
