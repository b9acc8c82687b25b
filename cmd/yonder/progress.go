package main

import (
	"fmt"
	"os"
	"path"
	"sync"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// onTerminal reports whether standard error can show progress.
func onTerminal() bool {
	_, err := unix.IoctlGetTermios(int(os.Stderr.Fd()), unix.TCGETS)
	return err == nil && os.Getenv("TERM") != "dumb"
}

// A bar shows a copy's progress from its first chunk, and leaves nothing behind. Without a terminal it is nil.
type bar struct {
	name string

	mu      sync.Mutex
	display *mpb.Progress
	bar     *mpb.Bar
	moved   int64
}

func newBar(name string) *bar {
	if !onTerminal() {
		return nil
	}
	return &bar{name: fmt.Sprintf("%.24s ", sanitize.Text(path.Base(name)))}
}

func (b *bar) set(moved, size int64) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.display == nil {
		b.display = mpb.New(mpb.WithOutput(os.Stderr), mpb.WithAutoRefresh())
		b.bar = b.display.AddBar(0, // With no total yet it stays, while the destination is synced.
			mpb.PrependDecorators(decor.Name(b.name), decor.CountersKibiByte("% .1f / % .1f")),
			mpb.AppendDecorators(decor.AverageSpeed(decor.SizeB1000(0), "% .1f"), decor.Name(" "), decor.AverageETA(decor.ET_STYLE_GO)))
		b.bar.SetTotal(size, false)
	}
	b.moved = max(b.moved, moved)
	b.bar.SetCurrent(b.moved)
}

func (b *bar) end() {
	if b != nil && b.display != nil {
		b.bar.Abort(true)
		b.display.Wait()
	}
}
