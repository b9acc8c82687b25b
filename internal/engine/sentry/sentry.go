// Package progressthread serves small operations while the program leaves no processor free.
//
// Go lets a goroutine that has become ready wait for 10 to 20 ms behind each one
// that computes. The sentry is a thread that the scheduler takes to be in a
// system call, and so needs no processor. It steps in when a sleeping lane's
// requests have gone unheard, and leaves all that is out of the ordinary,
// mistakes too, in the socket for the engine.
package progressthread

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire/aead"
)

const (
	// Posts are found by their descriptors, in chunks that are never freed.
	chunkSize = 256
	maxChunks = 4096
	// BufferSize limits a request that the sentry can serve, and its reply.
	BufferSize = aead.MaxPlaintext
)

// A Thread guards the lanes of one node. The nil Thread guards nothing.
type Thread struct {
	index *region.Index
	pool  *progress.Pool

	mu      sync.Mutex
	pulse   *progress.PollerState // nil until it runs
	stop    int             // an eventfd
	running sync.WaitGroup
	chunks  [maxChunks]unsafe.Pointer // *[chunkSize]Post

	// The thread's own, here since it has little stack.
	waitFor [2]unix.PollFd
	timeout unix.Timespec
	events  [64]unix.EpollEvent
	request request
	in, out [BufferSize / 8]uint64 // requests and replies
	to      int                    // the end of the replies in out
	// records has the requests of an encrypted socket, and then its replies. The requests may begin at the end of a record.
	records [2 * aead.MaxRecord]byte
	unsent  struct{ from, to int } // the part of out, or of records, that a socket did not take
}

// New returns a sentry, whose thread starts with the first post.
func New(regions *region.Table, pool *progress.Pool) *Thread {
	if !possible {
		return nil
	}
	return &Thread{index: &regions.Index, pool: pool}
}

// Who has a post.
const (
	withEngine = iota
	offered
	withSentry
)

// A Post is a socket that is between two requests, and has no reply left to send.
type Post struct {
	state          uint32
	ciphers        *aead.Duplex // nil in the clear
	task           *progress.Task
	steps, replied *uint64
	unsent         []byte
}

// Offer lets the sentry serve the socket that task watches, until Recall. The
// sentry adds to the two counters atomically. It returns nil if it cannot.
func (s *Thread) Offer(socket transport.Socket, task *progress.Task, steps, replied *uint64) *Post {
	fd, ciphers := socket.Descriptor()
	if s == nil || fd < 0 || fd >= maxChunks*chunkSize || ciphers != nil && !(canDecrypt && ciphers.Builtin()) {
		return nil
	}
	chunk := &s.chunks[fd/chunkSize]
	if atomic.LoadPointer(chunk) == nil && !s.prepare(chunk) {
		return nil
	}
	p := &(*[chunkSize]Post)(atomic.LoadPointer(chunk))[fd%chunkSize]
	p.ciphers, p.task, p.steps, p.replied = ciphers, task, steps, replied
	atomic.StoreUint32(&p.state, offered)
	return p
}

// Recall takes the socket back, with any bytes of replies that must be sent
// before all others. It reports false if the sentry is serving it just now.
func (p *Post) Recall() (unsent []byte, ok bool) {
	if !atomic.CompareAndSwapUint32(&p.state, offered, withEngine) && atomic.LoadUint32(&p.state) != withEngine {
		return nil, false
	}
	if p.ciphers != nil {
		p.ciphers.Unsent = p.unsent // They are sealed, so the stream sends them.
	} else {
		unsent = p.unsent
	}
	p.ciphers, p.task, p.steps, p.replied, p.unsent = nil, nil, nil, nil, nil
	return unsent, true
}

// Seize is Recall, with a wait for the sentry, which never waits for a peer.
func (p *Post) Seize() []byte {
	for {
		if unsent, ok := p.Recall(); ok {
			return unsent
		}
		time.Sleep(50 * time.Microsecond)
	}
}

func (s *Thread) prepare(chunk *unsafe.Pointer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pulse == nil {
		stop, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if err != nil {
			return false
		}
		s.stop, s.pulse = stop, s.pool.PollerState()
		s.running.Go(s.run)
	}
	atomic.CompareAndSwapPointer(chunk, nil, unsafe.Pointer(new([chunkSize]Post)))
	return true
}

// handBack gives the engine a socket that did not take all of its replies.
func (s *Thread) handBack(p *Post) {
	task, replies := p.task, bytesOf(&s.out)[:]
	if p.ciphers != nil {
		replies = s.records[:]
	}
	p.unsent = bytes.Clone(replies[s.unsent.from:s.unsent.to])
	atomic.StoreUint32(&p.state, withEngine)
	task.Wake()
}

// Close ends the thread. It comes after the last Recall, and before the pool's Close.
func (s *Thread) Close() {
	if s == nil || s.pulse == nil {
		return
	}
	_, _ = unix.Write(s.stop, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	s.running.Wait()
	unix.Close(s.stop)
}
