package memops

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// This file is an asymmetric fence. A goroutine that posts to a queue stores a count and then loads a flag.
// Now and then another stores the flag and then loads the count. At least one of the two must see the other's store.
// On amd64 that takes a fence, which costs more than all the rest of a post. So the rare side pays for both,
// by having the kernel fence every thread.

// These are commands of membarrier(2).
const (
	fenceThreads    = 1 << 3
	registerThreads = 1 << 4
)

// plainStores is true if the CPU keeps stores in order by itself. On arm64 it does not, but an atomic store is cheap there.
const plainStores = runtime.GOARCH == "amd64" && !RaceEnabled

// registered is true once the kernel has agreed to fence this process's threads.
var registered atomic.Bool

// AllowPublish makes CanPublish true, if the kernel allows. Registering takes
// some milliseconds, so it goes on in the background.
var AllowPublish = sync.OnceFunc(func() {
	if plainStores {
		go func() { registered.Store(membarrier(registerThreads)) }()
	}
})

func membarrier(command uintptr) bool {
	_, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, command, 0, 0)
	return errno == 0
}

// CanPublish reports whether Publish may be used from now on.
func CanPublish() bool { return !plainStores || registered.Load() }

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
	if registered.Load() && !membarrier(fenceThreads) {
		// A system call filter has been installed since. A store stays invisible for far less time than this sleep.
		time.Sleep(time.Millisecond)
	}
}
