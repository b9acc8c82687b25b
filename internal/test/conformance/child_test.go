package conformance

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/gpu"
)

const childVariable = "CONFORMANCE_AGENT"

// TestMain is also the other process, which takes orders on its standard input.
func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		os.Unsetenv("YONDER_TRANSPORTS")
		os.Unsetenv("YONDER_PROVIDER")
		os.Setenv("YONDER_DEVICES", orInLab("absent", "")) // The tests keep off a real network.
		_ = flag.Set("test.parallel", "16")                // The tests that run in parallel mostly wait. The command line overrides this.
		goleak.VerifyTestMain(m)
	}
	a := &Child{regions: map[string]*testRegion{}}
	if err := rpc.Register(a); err != nil {
		panic(err)
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
	if a.node != nil {
		a.node.Close()
		if err := efaIsClean(); err != nil {
			panic(err)
		}
	}
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

// An Child is a node in another process. Its methods are in the form that net/rpc asks for.
type Child struct {
	node *yonder.Node
	held *yonder.Remote

	mu      sync.Mutex
	regions map[string]*testRegion
}

// testRegion is a region, and its bytes if the owner can still see them after Close.
type testRegion struct {
	*yonder.Region
	bytes  []byte
	device uintptr // if they are a GPU's
}

func (c *Child) region(name string) *testRegion {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.regions[name]
}

type None struct{}

// Options are the part of a Config that tests vary.
type Options struct {
	Listen      string
	Transports  []string
	Encrypt     bool
	Plaintext   bool
	PeerTimeout time.Duration
	Stripes     int
	MaxPeers    int
	Devices     []string
	Provider    string
	EFA         efaProfile // of a stand-in, if it has devices
}

// config also puts the stand-in in place, or takes it away, for the next node that is opened.
func (o Options) config() yonder.Config {
	o.Devices = o.EFA.install(o.Devices)
	return yonder.Config{
		Listen: o.Listen, Key: []byte(testKey), Transports: o.Transports, Encrypt: o.Encrypt, Plaintext: o.Plaintext, PeerTimeout: o.PeerTimeout,
		Stripes: o.Stripes, MaxPeers: o.MaxPeers, Devices: o.Devices, Provider: o.Provider,
	}
}

func (c *Child) Open(o Options, addr *string) (err error) {
	if c.node, err = yonder.Open(o.config()); err == nil {
		*addr = c.node.Addr()
	}
	return err
}

// A RegionSpec describes a region to make and publish.
type RegionSpec struct {
	Name, Memory, Path string
	Size               int64
	Access             yonder.Access
}

func makeRegion(n *yonder.Node, s RegionSpec) (o *testRegion, err error) {
	o = &testRegion{}
	switch s.Memory {
	case "alloc":
		o.Region, err = n.Alloc(s.Size, s.Access)
	case "nic":
		o.Region, err = n.Alloc(s.Size, s.Access, yonder.NICAtomics())
	case "register":
		o.Region, err = n.Register(make([]byte, s.Size), s.Access)
	case "grant":
		if o.Region, err = n.Alloc(s.Size+4096, s.Access); err == nil {
			o.Region, err = o.Grant(2048, s.Size, s.Access)
		}
	case "gpu", "gpu-register", "gpu-grant":
		o.Region, err = makeOnGPU(n, s)
	case "existing":
		o.Region, err = n.MapFile(s.Path, s.Access)
	case "declared":
		o.Region, err = n.MapFile(s.Path, s.Access, yonder.NICDurable())
	case "created":
		o.Region, err = n.CreateFile(s.Path, s.Size, s.Access)
	case "file":
		if err = errors.Join(os.WriteFile(s.Path, nil, 0o600), os.Truncate(s.Path, s.Size)); err == nil {
			o.Region, err = n.MapFile(s.Path, s.Access)
		}
	}
	if err != nil {
		return nil, err
	}
	o.bytes, o.device = o.Bytes(), gpu.Pointer(o.Region)
	return o, o.Publish(s.Name)
}

func (c *Child) Publish(s RegionSpec, h *yonder.Handle) error {
	o, err := makeRegion(c.node, s)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.regions[s.Name], *h = o, o.Handle()
	return nil
}

func (c *Child) Close(name string, _ *None) error { return c.region(name).Close() }

// Grant returns the handle of a grant of the range, which is then known as "lease".
func (c *Child) Grant(r Range, h *yonder.Handle) error {
	g, err := c.region(r.Name).Grant(r.Off, int64(r.N), all)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.regions["lease"], *h = &testRegion{Region: g}, g.Handle()
	}
	return err
}

// A Range is some of a region's bytes.
type Range struct {
	Name string
	Off  int64
	N    int
	Data []byte
}

func (c *Child) Peek(r Range, data *[]byte) error {
	*data = c.region(r.Name).peek(r.Off, r.N)
	return nil
}

func (c *Child) Poke(r Range, _ *None) error {
	c.region(r.Name).poke(r.Off, r.Data)
	return nil
}

// Receive returns the next message. If r names a range, it returns what that held when the message came.
func (c *Child) Receive(r Range, data *[]byte) error {
	m, err := c.node.Receive(context.Background())
	*data = m.Data
	if err == nil && r.Name != "" {
		return c.Peek(r, data)
	}
	return err
}

// Echo answers each Call with its own bytes from now on. After the word "leave" it closes the node.
func (c *Child) Echo(None, *None) error {
	go func() {
		for ctx := context.Background(); ; {
			m, err := c.node.Receive(ctx)
			if err != nil {
				return
			}
			_ = m.Reply(ctx, m.Data)
			if string(m.Data) == "leave" {
				c.node.Close()
			}
		}
	}()
	return nil
}

// Flood floods the region "back" of the sender of the next message.
func (c *Child) Flood(rounds int, _ *None) error {
	ctx := context.Background()
	m, err := c.node.Receive(ctx)
	if err != nil {
		return err
	}
	r, err := m.From.Lookup(ctx, "back")
	if err != nil {
		return err
	}
	return flood(ctx, c.node, r, rounds)
}

// WriteUntilError writes to the region "r" at addr until that fails, and says how.
func (c *Child) WriteUntilError(addr string, revoked *bool) error {
	r, err := c.lookup(addr)
	if err == nil {
		*revoked = errors.Is(fire(context.Background(), c.node, r), yonder.ErrRevoked)
	}
	return err
}

func (c *Child) lookup(addr string) (*yonder.Remote, error) {
	p, err := c.node.Dial(context.Background(), addr)
	if err != nil {
		return nil, err
	}
	return p.Lookup(context.Background(), "r")
}

// KeepBusy keeps every processor busy from now on, with no call that could help the engine.
func (c *Child) KeepBusy(None, *None) error {
	for range runtime.GOMAXPROCS(0) {
		go func() {
			for end := time.Now().Add(time.Minute); time.Now().Before(end); {
			}
		}()
	}
	return nil
}

// SpinOnWord sets the word in the region "hog" to 1, and computes with no call at all until it changes.
func (c *Child) SpinOnWord(None, *None) error {
	word := (*uint64)(unsafe.Pointer(&c.region("hog").bytes[0]))
	atomic.StoreUint64(word, 1)
	for i := 0; i < 1e11 && atomic.LoadUint64(word) == 1; i++ {
	}
	return nil
}

// LocalAtomics does the plan on the first word of a region of its own, with sync/atomic.
func (c *Child) LocalAtomics(p Plan, history *[]Event) error {
	word := (*uint64)(unsafe.Pointer(&c.region("r").bytes[0]))
	*history = p.run(func(e *Event) {
		switch e.Kind {
		case "add", "xor":
			e.Kind, e.Old = "add", atomic.AddUint64(word, e.A)-e.A
		case "swap":
			e.Old = atomic.SwapUint64(word, e.A)
		case "and":
			e.Old = atomic.AndUint64(word, e.A)
		case "or":
			e.Old = atomic.OrUint64(word, e.A)
		default:
			e.Kind, e.Old = "load", atomic.LoadUint64(word)
		}
	})
	return nil
}

// RemoteAtomics is Atomics through the region's Remote.
func (c *Child) RemoteAtomics(p Plan, history *[]Event) (err error) {
	own := &pair{ctx: context.Background(), r: c.region("r").Remote()}
	*history = p.run(func(e *Event) { err = errors.Join(err, own.blocking(e)) })
	return err
}

// AddLocally adds 1 to the first word of its region "r" n times, with sync/atomic.
func (c *Child) AddLocally(n int, _ *None) error {
	for range n {
		atomic.AddUint64((*uint64)(unsafe.Pointer(&c.region("r").bytes[0])), 1)
	}
	return nil
}

// ForbidSyscalls makes system calls fail with EPERM, as a container's filter does.
func (c *Child) ForbidSyscalls(calls []uint32, _ *None) error {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, call := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

// EnableLoopback brings up the loopback of the agent's own network namespace.
func (c *Child) EnableLoopback(None, *None) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, _ := unix.NewIfreq("lo")
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// Forward leads a Unix socket to the node's port, as a container's published port does.
func (c *Child) Forward(path string, _ *None) error {
	l, err := net.Listen("unix", path)
	if err == nil {
		newProxy(l, "tcp", c.node.Addr())
	}
	return err
}

// MountTmpfs mounts a file system of 1 MiB, in the agent's own mount namespace.
func (c *Child) MountTmpfs(dir string, _ *None) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	return unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m")
}
