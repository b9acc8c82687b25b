package shm

import (
	"errors"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/direct"
	"github.com/yonder-rdma/yonder/internal/finding"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/region"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// maxEarly limits descriptors that have come and not been asked for.
const maxEarly = 256

// A mapper is the shortcut: it passes allocated regions to the peer, and maps the peer's.
type mapper struct {
	mu       sync.Mutex
	socket   int
	exported int
	early    map[string][]int // by ticket
	views    map[uint64]*sharedView
	gpus     map[uint64]*importedGPU
	closing  sync.WaitGroup // those that are dropped, and wait for their copies
}

// A sharedView is one mapping for all attachments of a region, since a process may have only so many.
type sharedView struct {
	*memory.View
	users int
}

func newMapper(socket int) *mapper {
	return &mapper{socket: socket, early: map[string][]int{}, views: map[uint64]*sharedView{}, gpus: map[uint64]*importedGPU{}}
}

func (*mapper) Rung() finding.Rung { return finding.Direct }

func (m *mapper) Export(r *region.Region) ([]byte, error) {
	if r.Memory.GPU != nil {
		return m.exportGPU(r)
	}
	// A peer can be frozen between its check and its store, so it may store only
	// to memory that the owner gives up on Close.
	if !r.Disposable() {
		what := map[memory.Medium]string{memory.Borrowed: "registered memory", memory.Mapped: "a mapped file", memory.Device: "a DAX device", memory.Allocated: "a grant"}
		fix := "make a whole region with Alloc"
		if m := r.Memory.Medium; m == memory.Mapped || m == memory.Device {
			fix = "if the bytes need not be in a file, " + fix
		}
		return nil, finding.Finding{
			ID:       "shm-needs-alloc",
			Evidence: "the region is " + what[r.Memory.Medium] + ", which could not be taken back from a peer that had mapped it",
			Fix:      fix,
		}
	}
	if _, ok := r.Pin(); !ok {
		return nil, finding.ErrRevoked
	}
	defer r.Unpin()
	fd, err := r.Memory.Descriptor()
	if err != nil {
		return nil, finding.Finding{ID: "shm-no-memfd", Evidence: "the owner's memory is private: " + err.Error(), Fix: "raise the owner's limit on open files (ulimit -n), and allow it memfd_create"}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.exported++
	ticket := strconv.AppendInt(nil, int64(m.exported), 10)
	return ticket, send(m.socket, ticket, fd)
}

func (m *mapper) Attach(a wire.Answer, _ transport.Link) (*transport.Attachment, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if a.Storage.Medium == finding.GPUMedium {
		return m.attachGPU(a)
	}
	fds, err := m.claim(string(a.Ticket))
	defer closeAll(fds)
	if err != nil {
		return nil, err
	}
	v := m.views[a.Region]
	if v == nil {
		if len(fds) != 1 {
			return nil, errNoDescriptor
		}
		view, err := memory.NewView(fds[0], a.Region, a.Size, a.Access&^finding.Read != 0)
		if err != nil {
			return nil, err
		}
		v = &sharedView{View: view}
		m.views[a.Region] = v
	}
	if int64(len(v.Bytes)) != a.Size || v.ReadOnly && a.Access&^finding.Read != 0 {
		return nil, errTwoWays
	}
	v.users++
	detach := func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if v.users--; v.users == 0 && m.views[a.Region] == v {
			m.drop(a.Region)
		}
	}
	serves := finding.All
	if a.NICAtomics {
		serves &^= finding.Atomic
	}
	describe := func(p *finding.Path) {
		if p.Copies = 1; a.NICAtomics {
			finding.Refuse(p, finding.Direct.String(), errNICAtomics)
		}
		finding.Raise(p, serves, finding.Direct)
	}
	return &transport.Attachment{Serves: serves, Link: direct.ToView(v.View), View: v.View, Describe: describe, Detach: detach}, nil
}

var errTwoWays = errors.New("the peer has described one region in two ways")

var errNICAtomics = finding.Finding{
	ID:       "nic-atomics",
	Evidence: "the region has the option NICAtomics, so all of its atomics go through the owner's adapter",
	Fix:      "leave the option out if most atomics come from this host",
}

// claim returns the descriptors of a ticket. They were sent before the answer that holds it.
func (m *mapper) claim(ticket string) ([]int, error) {
	for len(m.early) < maxEarly {
		if fds, ok := m.early[ticket]; ok {
			delete(m.early, ticket)
			return fds, nil
		}
		other, fds, err := receive(m.socket)
		if err != nil {
			return nil, err
		}
		closeAll(m.early[string(other)])
		m.early[string(other)] = fds
	}
	return nil, errors.New("the peer sends descriptors that were not asked for")
}

func (m *mapper) drop(region uint64) {
	if v := m.views[region]; v != nil {
		v.Drop()
		delete(m.views, region)
	}
	if g := m.gpus[region]; g != nil {
		m.closing.Go(g.Close) // It waits for copies.
		delete(m.gpus, region)
	}
}

func (m *mapper) Revoke(region uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drop(region)
}

// Deafen has nothing to do: the peer itself knows whether a store of its own is done.
func (*mapper) Deafen() {}

func (m *mapper) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for region := range m.views {
		m.drop(region)
	}
	for region := range m.gpus {
		m.drop(region)
	}
	m.closing.Wait()
	for _, fds := range m.early {
		closeAll(fds)
	}
	clear(m.early)
	if m.socket >= 0 {
		unix.Close(m.socket)
		m.socket = -1
	}
}
