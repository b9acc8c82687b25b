package progress

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm makes Go's timers punctual. An idle processor waits for them in
// whole milliseconds, but looks again whenever a descriptor of Go's becomes ready.
type alarm struct {
	mu     sync.Mutex
	file   *os.File // a timerfd that nobody reads
	fd     int
	rings  time.Duration
	closed bool
}

// Punctual returns a delay of at most d after which a timer will be on time, if a processor is idle.
func (p *Pool) Punctual(d time.Duration) time.Duration {
	a := &p.alarm
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.file == nil && !a.closed && !p.manual {
		if fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK); err == nil {
			a.fd, a.file = fd, os.NewFile(uintptr(fd), "timerfd")
		}
	}
	if a.file == nil {
		return d
	}
	now := Now()
	if a.rings <= now {
		a.rings = now + d
		const margin = 20 * time.Microsecond // for the caller to set its timer
		_ = unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d + margin))}, nil)
	}
	return a.rings - Now()
}

func (a *alarm) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.file != nil {
		a.file.Close()
	}
	a.file, a.closed = nil, true
}
