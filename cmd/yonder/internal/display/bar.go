package display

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

// OnTerminal reports whether standard error can show progress.
func OnTerminal() bool {
	_, err := unix.IoctlGetTermios(int(os.Stderr.Fd()), unix.TCGETS)
	return err == nil && os.Getenv("TERM") != "dumb"
}

// A Bar shows a copy's progress from its first chunk on. A nil Bar shows nothing.
type Bar struct {
	name string

	mu      sync.Mutex
	display *mpb.Progress
	bar     *mpb.Bar
	moved   int64
}

// NewBar returns nil unless standard error is a terminal.
func NewBar(name string) *Bar {
	if !OnTerminal() {
		return nil
	}
	return &Bar{name: fmt.Sprintf("%.24s ", sanitize.Text(path.Base(name)))}
}

// Set may be called from several goroutines, and in any order.
func (b *Bar) Set(moved, size int64) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.display == nil {
		b.display = mpb.New(mpb.WithOutput(os.Stderr), mpb.WithAutoRefresh())
		b.bar = b.display.AddBar(0, // A bar that begins with no total stays at 100% while the destination is synced.
			mpb.PrependDecorators(decor.Name(b.name), decor.CountersKibiByte("% .1f / % .1f")),
			mpb.AppendDecorators(decor.AverageSpeed(decor.SizeB1000(0), "% .1f"), decor.Name(" "), decor.AverageETA(decor.ET_STYLE_GO)))
		b.bar.SetTotal(size, false)
	}
	b.moved = max(b.moved, moved)
	b.bar.SetCurrent(b.moved)
}

// End erases the bar.
func (b *Bar) End() {
	if b != nil && b.display != nil {
		b.bar.Abort(true)
		b.display.Wait()
	}
}
