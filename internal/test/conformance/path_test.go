package conformance

import (
	"errors"
	"net"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
)

// reach publishes a region at the owner, and returns it as a node with the config has it through addr.
func reach(t *testing.T, config yonder.Config, owner *process, addr, memory string) *yonder.Remote {
	t.Helper()
	ctx := limited(t)
	order[yonder.Handle](owner, "Make", Spec{memory, memory, t.TempDir() + "/r", 2 * mib, all})
	return must(must(open(t, config).Dial(ctx, addr))(t).Lookup(ctx, memory))(t)
}

func works(t *testing.T, r *yonder.Remote) {
	t.Helper()
	ctx, src, dst := limited(t), pattern(1, 2*mib), make([]byte, 2*mib)
	ok(t, errors.Join(r.Write(ctx, src, 0), r.Read(ctx, dst, 0), r.Store(ctx, 0, 1)))
	sameBytes(t, "what was read", dst, src)
}

func TestTheDefaultOnOneHostIsDirect(t *testing.T) {
	owner := start(t, Options{})
	path := reach(t, Options{}.config(), owner, owner.addr, "alloc").Path()
	equal(t, "the path", path.String(), `"alloc" at `+owner.addr+" over shm, direct, copies in user space: 1")
	path = reach(t, Options{}.config(), owner, owner.addr, "register").Path()
	equal(t, "what was refused", refusal(t, path, "shm-needs-alloc").Path, "direct")
}

func TestADisabledTransportIsNamedWithItsEnd(t *testing.T) {
	owner := start(t, Options{Transports: []string{"tcp"}})
	path := reach(t, Options{}.config(), owner, owner.addr, "alloc").Path()
	equal(t, "the evidence", refusal(t, path, "transport-disabled").Evidence, "shm is not among the peer's transports")
	equal(t, "copies", path.Copies, 0)

	err := failure(open(t, Options{Transports: []string{"shm"}}.config()).Dial(limited(t), owner.addr))
	says(t, err, "no transport reaches the peer", "shm is not among the peer's")
}

func TestRequireNative(t *testing.T) {
	owner, ctx := start(t, Options{}), limited(t)
	config := Options{}.config()
	config.RequireNative = yonder.Write | yonder.Atomic
	works(t, reach(t, config, owner, owner.addr, "alloc"))

	r := reach(t, config, owner, owner.addr, "register")
	ok(t, r.Read(ctx, make([]byte, 8), 0))
	q := open(t, config).NewQueue()
	q.Add(r, 0, 1)
	for _, err := range []error{r.Write(ctx, []byte{1}, 0), failure(r.FetchAdd(ctx, 0, 1)), q.Wait(ctx)} {
		is(t, err, yonder.ErrNotNative)
		cause, _ := errors.AsType[yonder.Finding](err)
		equal(t, "the finding", cause.ID, "shm-needs-alloc")
	}
	equal(t, "the word", must(r.Load(ctx, 0))(t), 0)
}

func TestBehindABalancerTheFirstConnectionCarriesTheData(t *testing.T) {
	p := suite{}.connect(t, route{transport: "tcp", memory: "alloc", rung: yonder.Emulated, balanced: true})
	equal(t, "what was refused", refusal(t, p.r.Path(), "data-connection-refused").Path, "tcp")
}

func TestContainersThatShareNoMemoryUseTCPAndSaySo(t *testing.T) {
	owner, socket := spawn(t, syscall.CLONE_NEWNET|syscall.CLONE_NEWIPC), t.TempDir()+"/s"
	if _, err := later[None](owner, "Loopback", None{})(); err != nil {
		unavailable(t, "a network namespace", err)
	}
	order[None](owner.open(Options{}), "Forward", socket)
	r := reach(t, Options{}.config(), owner, startProxy(t, "unix", socket).addr(), "alloc")
	works(t, r)
	equal(t, "the transport", r.Path().Transport, "tcp")
	equal(t, "encrypted", r.Path().Encrypted, true)
	equal(t, "copies", r.Path().Copies, 3)
	equal(t, "what was refused", refusal(t, r.Path(), "shm-unreachable").Path, "shm")
}

func TestForbiddenSystemCallsCostSpeedAtMost(t *testing.T) {
	for _, c := range []struct {
		name              string
		calls             []uint32
		transport, memory string
		refusal           string
	}{
		{"process_vm_readv", []uint32{unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PTRACE, unix.SYS_PIDFD_GETFD}, "shm", "register", "shm-needs-alloc"},
		{"memfd_create", []uint32{unix.SYS_MEMFD_CREATE}, "shm", "alloc", "shm-no-memfd"},
		{"vmsplice", []uint32{unix.SYS_VMSPLICE}, "tcp", "alloc", "transport-disabled"},
	} {
		t.Run(c.name, func(t *testing.T) {
			owner := start(t, Options{})
			if _, err := later[None](owner, "Forbid", c.calls)(); err != nil {
				unavailable(t, "seccomp", err)
			}
			r := reach(t, Options{Transports: []string{c.transport}}.config(), owner, owner.addr, c.memory)
			works(t, r)
			refusal(t, r.Path(), c.refusal)
		})
	}
}

func TestIPv6AndHostNames(t *testing.T) {
	for listen, host := range map[string]string{"[::1]:0": "::1", "localhost:0": "localhost"} {
		t.Run(host, func(t *testing.T) {
			owner := spawn(t, 0)
			addr, err := later[string](owner, "Open", Options{Listen: listen})()
			if err != nil && host == "::1" {
				t.Skipf("this machine has no IPv6: %v", err)
			}
			_, port, _ := net.SplitHostPort(must(addr, err)(t))
			r := reach(t, Options{Transports: []string{"tcp"}}.config(), owner, net.JoinHostPort(host, port), "alloc")
			works(t, r)
			equal(t, "it fell back to the control connection", r.Path().Encrypted, false)
		})
	}
}
