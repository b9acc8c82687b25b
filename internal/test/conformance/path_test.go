package conformance

import (
	"errors"
	"net"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
)

// publishAndLookup publishes a region at the owner, and returns it as a node with the config has it through addr.
func publishAndLookup(t *testing.T, config yonder.Config, owner *process, addr, memory string) *yonder.Remote {
	t.Helper()
	ctx := testContext(t)
	owner.publish(memory, memory, 2*mib)
	return must(must(open(t, config).Dial(ctx, addr))(t).Lookup(ctx, memory))(t)
}

func checkTransfers(t *testing.T, r *yonder.Remote) {
	t.Helper()
	ctx, src, dst := testContext(t), pattern(1, 2*mib), make([]byte, 2*mib)
	ok(t, errors.Join(r.Write(ctx, src, 0), r.Read(ctx, dst, 0), r.Store(ctx, 0, 1)))
	sameBytes(t, "what was read", dst, src)
}

func TestTheDefaultOnOneHostIsDirect(t *testing.T) {
	owner := start(t, Options{})
	path := publishAndLookup(t, Options{}.config(), owner, owner.addr, "alloc").Path()
	equal(t, "the path", path.String(), `"alloc" at `+owner.addr+" over shm, direct, copies in user space: 1")
	path = publishAndLookup(t, Options{}.config(), owner, owner.addr, "register").Path()
	equal(t, "what was refused", wantRefusal(t, path, "shm-needs-alloc").Path, "direct")
}

func TestADisabledTransportIsNamedWithItsEnd(t *testing.T) {
	owner := start(t, Options{Transports: []string{"tcp"}})
	path := publishAndLookup(t, Options{}.config(), owner, owner.addr, "alloc").Path()
	equal(t, "the evidence", wantRefusal(t, path, "transport-disabled").Evidence, "shm is not among the peer's transports")
	equal(t, "copies", path.Copies, 0)

	err := errorOf(open(t, Options{Transports: []string{"shm"}}.config()).Dial(testContext(t), owner.addr))
	wantMessage(t, err, "no transport reaches the peer", "shm is not among the peer's")
}

func TestRequireNative(t *testing.T) {
	owner, ctx := start(t, Options{}), testContext(t)
	config := Options{}.config()
	config.RequireNative = yonder.Write | yonder.Atomic
	checkTransfers(t, publishAndLookup(t, config, owner, owner.addr, "alloc"))

	r := publishAndLookup(t, config, owner, owner.addr, "register")
	ok(t, r.Read(ctx, make([]byte, 8), 0))
	q := open(t, config).NewQueue()
	q.Add(r, 0, 1)
	for _, err := range []error{r.Write(ctx, []byte{1}, 0), errorOf(r.FetchAdd(ctx, 0, 1)), q.Wait(ctx)} {
		wantError(t, err, yonder.ErrNotNative)
		cause, _ := errors.AsType[yonder.Finding](err)
		equal(t, "the finding", cause.ID, "shm-needs-alloc")
	}
	equal(t, "the word", must(r.Load(ctx, 0))(t), 0)
}

func TestBehindABalancerTheFirstConnectionCarriesTheData(t *testing.T) {
	p := suite{}.connect(t, tcpBalanced)
	equal(t, "what was refused", wantRefusal(t, p.r.Path(), "data-connection-refused").Path, "tcp")
}

func TestContainersThatShareNoMemoryUseTCPAndSaySo(t *testing.T) {
	owner, socket := spawn(t, syscall.CLONE_NEWNET|syscall.CLONE_NEWIPC), t.TempDir()+"/s"
	if _, err := invokeAsync[None](owner, "EnableLoopback", None{})(); err != nil {
		skipUnavailable(t, "a network namespace", err)
	}
	invoke[None](owner.open(Options{}), "Forward", socket)
	r := publishAndLookup(t, Options{}.config(), owner, startProxy(t, "unix", socket).addr(), "alloc")
	checkTransfers(t, r)
	equal(t, "the transport", r.Path().Transport, "tcp")
	equal(t, "encrypted", r.Path().Encrypted, true)
	equal(t, "copies", r.Path().Copies, 3)
	equal(t, "what was refused", wantRefusal(t, r.Path(), "shm-unreachable").Path, "shm")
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
			if _, err := invokeAsync[None](owner, "ForbidSyscalls", c.calls)(); err != nil {
				skipUnavailable(t, "seccomp", err)
			}
			r := publishAndLookup(t, Options{Transports: []string{c.transport}}.config(), owner, owner.addr, c.memory)
			checkTransfers(t, r)
			wantRefusal(t, r.Path(), c.refusal)
		})
	}
}

func TestIPv6AndHostNames(t *testing.T) {
	for listen, host := range map[string]string{"[::1]:0": "::1", "localhost:0": "localhost"} {
		t.Run(host, func(t *testing.T) {
			owner := spawn(t, 0)
			addr, err := invokeAsync[string](owner, "Open", Options{Listen: listen})()
			if err != nil && host == "::1" {
				t.Skipf("this machine has no IPv6: %v", err)
			}
			_, port, _ := net.SplitHostPort(must(addr, err)(t))
			r := publishAndLookup(t, Options{Transports: []string{"tcp"}}.config(), owner, net.JoinHostPort(host, port), "alloc")
			checkTransfers(t, r)
			equal(t, "it fell back to the control connection", r.Path().Encrypted, false)
		})
	}
}
