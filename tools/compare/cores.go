package main

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/bench"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
)

// A hypervisor may move two virtual CPUs between sharing a cache and not, which
// halves or doubles most results. Yonder's samples get the test that
// rivals/bench.h gives the others': a cache line is bounced between the two.
const (
	bounces  = 1000
	nearTrip = 200 * time.Nanosecond
	patience = 5 * time.Second
)

type cores struct {
	word   *uint64
	wake   io.Writer
	giveUp time.Time
	far    bool // a sample was kept that was not near
}

// watchCores starts a process on the other CPU, which ends with this one.
func watchCores(other int) (*cores, error) {
	file, err := memory.NewShared(8)
	if err != nil {
		return nil, err
	}
	shared, mapErr := memory.MapShared(int(file.Fd()), 8, true)
	process := exec.Command("/proc/self/exe", "echo", strconv.Itoa(other))
	process.ExtraFiles, process.Stderr = []*os.File{file}, os.Stderr
	wake, err := process.StdinPipe()
	if err = errors.Join(mapErr, err); err != nil {
		return nil, err
	}
	return &cores{word: memops.Word(shared.Bytes, 0), wake: wake}, process.Start()
}

func echo(args []string) error {
	cpu, _ := strconv.Atoi(args[0])
	shared, err := memory.MapShared(3, 8, true)
	if err = errors.Join(err, bench.Pin(cpu)); err != nil {
		return err
	}
	word, signal := memops.Word(shared.Bytes, 0), make([]byte, 1)
	for {
		if n, err := unix.Read(0, signal); n == 0 {
			return err
		}
		for range bounces + 1 {
			for atomic.LoadUint64(word) == 0 {
			}
			*word = 0
		}
	}
}

func (c *cores) near() bool {
	if _, err := c.wake.Write([]byte{0}); err != nil {
		return false
	}
	var start time.Time
	for i := range bounces + 1 {
		if i == 1 {
			start = time.Now()
		}
		for *c.word = 1; atomic.LoadUint64(c.word) != 0; {
		}
	}
	return time.Since(start) < bounces*nearTrip
}

// vet takes a sample with the cores near before and after it, or any once patience has run out.
func (c *cores) vet(sample func()) {
	if c.giveUp.IsZero() {
		c.giveUp = time.Now().Add(patience)
	}
	for {
		near, late := c.near(), time.Now().After(c.giveUp)
		if !near && !late {
			time.Sleep(20 * time.Millisecond)
			continue
		}
		sample()
		if near = near && c.near(); near || late {
			c.far = c.far || !near
			return
		}
	}
}

func (c *cores) String() string {
	if c.far {
		return "far"
	}
	return "near"
}
