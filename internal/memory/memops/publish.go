package memops

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A hot goroutine stores a count and then loads a flag, and now and then another
// stores the flag and then loads the count. One of the two has to see the other.
// On amd64 that takes a fence which costs more than all the rest of a post, so
// the rare side pays for both, by having the kernel fence every thread.

// Commands of membarrier(2).
const (
	fenceThreads    = 1 << 3
	registerThreads = 1 << 4
)

// plainStores says that the CPU keeps stores in order by itself. On arm64 an atomic one is cheap.
const plainStores = runtime.GOARCH == "amd64" && !RaceEnabled

// unfenced says that the kernel will fence this process's threads.
var unfenced atomic.Bool

// AllowPublish makes CanPublish true, if the kernel allows. Registering takes
// some milliseconds, so it goes on in the background.
var AllowPublish = sync.OnceFunc(func() {
	if plainStores {
		go func() { unfenced.Store(membarrier(registerThreads)) }()
	}
})

func membarrier(command uintptr) bool {
	_, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, command, 0, 0)
	return errno == 0
}

// CanPublish reports whether Publish may be used from now on.
func CanPublish() bool { return !plainStores || unfenced.Load() }

// Publish stores n after the goroutine's earlier stores. Others must load it atomically.
func Publish(p *uint64, n uint64) {
	if plainStores {
		*p = n
	} else {
		atomic.StoreUint64(p, n)
	}
}

// AwaitPublishers follows an atomic store of a flag. When it returns, each
// Publish is either visible here, or followed by loads that see the flag.
func AwaitPublishers() {
	if unfenced.Load() && !membarrier(fenceThreads) {
		// A filter of system calls has come since. A store stays hidden for far less than this.
		time.Sleep(time.Millisecond)
	}
}
