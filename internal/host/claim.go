package host

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// ClaimStep is the most memory that a claim takes between two looks at the limits.
	ClaimStep = 8 << 20
	// headroom is left free for the program itself.
	headroom = 8 << 20
	// claimPatience is how long a claim waits for others, whose processes may be frozen.
	claimPatience = 500 * time.Millisecond

	// A claim is a lock of one byte for each lockUnit bytes, at the start of a random span of the file.
	lockUnit  = 64 << 10
	lockSpan  = 1 << 30
	lockSpans = 1 << 32
	// maxRivals limits the other claims that are counted under one limit.
	maxRivals = 4096
)

// A MemoryClaim tells other processes of memory that this one is about to take, so
// that no two count on the same free bytes.
//
// Processes under one limit may share nothing but the file that states it, which they
// may only read. So a claim is a read lock on that file, whose length gives the amount.
// Such locks never block each other, anyone can list them, and they end with their process.
//
// A process posts its claim, then lists the others, and then reads what is free. Of two
// that race, at least one therefore sees the other's claim or the memory that it has become.
type MemoryClaim struct {
	limits []claimedLimit
	left   int64
	start  int64 // of the locks
	// unopposed says that the claim fitted beside all others.
	unopposed bool
}

type claimedLimit struct {
	memoryLimit
	locked *os.File // nil if the limit's file cannot be opened
}

// ClaimMemory claims size bytes, or says which limit has no room for them.
func (m Machine) ClaimMemory(size int64) (*MemoryClaim, error) {
	c := &MemoryClaim{left: size, start: rand.Int64N(lockSpans) * lockSpan}
	err := c.open(m)
	if err == nil {
		err = c.await()
	}
	if err != nil {
		c.Release()
		return nil, err
	}
	return c, nil
}

func unknownLimits(err error) error {
	return fmt.Errorf("the limits on memory cannot be read: %w", err)
}

func (c *MemoryClaim) open(m Machine) error {
	limits, err := m.memoryLimits()
	if err != nil {
		return unknownLimits(err)
	}
	for _, limit := range limits {
		f, err := m.Open(strings.TrimPrefix(limit.file, "/"))
		if err != nil && !absent(err) {
			return unknownLimits(err)
		}
		c.limits = append(c.limits, claimedLimit{limit, osFile(f)})
	}
	return nil
}

// osFile returns f if it is a file of the system's, and otherwise closes it.
func osFile(f fs.File) *os.File {
	file, ok := f.(*os.File)
	if !ok && f != nil {
		f.Close()
	}
	return file
}

// await posts the claim, and waits for a while if only other claims are in its way.
func (c *MemoryClaim) await() error {
	deadline := time.Now().Add(claimPatience)
	for pause := time.Millisecond; ; pause = min(2*pause, claimPatience/10) {
		c.lock(unix.F_RDLCK, 0, units(c.left))
		c.unopposed = c.fits(c.left, wholeClaims) == nil
		if c.unopposed {
			return nil
		}
		if err := c.fits(c.left, ignoreRivals); err != nil || time.Now().After(deadline) {
			return err
		}
		// Two claims may each be in the other's way, so each stands back for a different time.
		c.lock(unix.F_UNLCK, 0, lockSpan)
		time.Sleep(rand.N(pause))
	}
}

// Take calls fill to take the next ClaimStep bytes of the claim, or its rest, if there is still room.
//
// A claim that others were in the way of goes on only while all of its rest fits beside
// one step of each of theirs. So it gives way to those that move, and passes those that
// are frozen, which look at the limits again after that step.
func (c *MemoryClaim) Take(fill func() error) error {
	step := min(c.left, ClaimStep)
	need, rivals := c.left, oneStepEach
	if c.unopposed {
		need, rivals = step, ignoreRivals
	}
	if err := c.fits(need, rivals); err != nil {
		return err
	}
	if err := fill(); err != nil {
		return err
	}
	c.left -= step
	c.lock(unix.F_UNLCK, units(c.left), lockSpan)
	return nil
}

// Release ends the claim.
func (c *MemoryClaim) Release() {
	// A child between fork and exec shares the files, so closing them may not be enough.
	c.lock(unix.F_UNLCK, 0, lockSpan)
	for _, l := range c.limits {
		if l.locked != nil {
			l.locked.Close()
		}
	}
}

// A rivalry says how many bytes to leave for other claims under a limit.
type rivalry func(claimedLimit) int64

func ignoreRivals(claimedLimit) int64 { return 0 }

func wholeClaims(l claimedLimit) (sum int64) {
	for _, claim := range l.rivals() {
		sum += claim
	}
	return sum
}

// oneStepEach has a ceiling, since any user of the host can lock the file.
func oneStepEach(l claimedLimit) (sum int64) {
	for _, claim := range l.rivals() {
		sum += min(claim, ClaimStep)
	}
	return min(sum, l.size/4)
}

// fits fails with the tightest limit, if that has no room for need bytes and their page tables.
func (c *MemoryClaim) fits(need int64, rivals rivalry) error {
	var tightest error
	least := need
	for _, l := range c.limits {
		claimed := rivals(l)
		free, err := l.free()
		if err != nil {
			return unknownLimits(err)
		}
		room := max(free-claimed-headroom, 0)
		if usable := room - room/257; usable < least {
			least = usable
			tightest = fmt.Errorf("only %d bytes are free within %s", room, l.name)
		}
	}
	return tightest
}

func units(size int64) int64 { return (min(size, lockSpan*lockUnit) + lockUnit - 1) / lockUnit }

// lock sets or clears the claim's locks between two offsets in its span.
func (c *MemoryClaim) lock(kind int16, from, to int64) {
	for _, l := range c.limits {
		if l.locked != nil && from < to {
			_ = unix.FcntlFlock(l.locked.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: c.start + from, Len: to - from})
		}
	}
}

// rivals returns the sizes of the other claims under the limit.
func (l claimedLimit) rivals() (claims []int64) {
	if l.locked == nil {
		return nil
	}
	// The kernel names any one lock in a range, so the search goes on at both sides of it.
	ranges := [][2]int64{{0, lockSpans * lockSpan}}
	for len(ranges) > 0 && len(claims) < maxRivals {
		from, to := ranges[0][0], ranges[0][1]
		ranges = ranges[1:]
		found := unix.Flock_t{Type: unix.F_WRLCK, Start: from, Len: to - from}
		if from >= to || unix.FcntlFlock(l.locked.Fd(), unix.F_OFD_GETLK, &found) != nil {
			continue
		}
		// A length of 0 runs to the file's end, which no claim does.
		if found.Type == unix.F_UNLCK || found.Len == 0 {
			continue
		}
		claims = append(claims, min(found.Len, lockSpan)*lockUnit)
		ranges = append(ranges, [2]int64{from, found.Start}, [2]int64{found.Start + min(found.Len, to-found.Start), to})
	}
	return claims
}
