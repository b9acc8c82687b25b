package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/test/long"
)

func TestRemoteFilesAreToldFromPaths(t *testing.T) {
	for text, want := range map[string]location{
		"node2:7471/a/b":     {"node2:7471", "a/b"},
		"\u00a0node2:/a ":    {"node2", "a "},
		"[::1]:7471/":        {"[::1]:7471", ""},
		"[fe80::1%eth0]:/\n": {"[fe80::1%eth0]", "\n"},
		"./node2:7471/a":     {"", "./node2:7471/a"},
		"node2:file":         {"", "node2:file"},
		" a/b:1/c":           {"", " a/b:1/c"},
	} {
		if got := parseLocation(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func openTerminal(t *testing.T) (screen, terminal *os.File) {
	screen = assert.Must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))(t)
	t.Cleanup(func() { screen.Close() })
	fd := int(screen.Fd())
	assert.OK(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	assert.OK(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 100}))
	n := assert.Must(unix.IoctlGetInt(fd, unix.TIOCGPTN))(t)
	return screen, assert.Must(os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0))(t)
}

func TestALargeFileIsCopiedInLittleMemoryWithItsProgress(t *testing.T) {
	long.Only(t)
	// Every place that could be mistaken for another, within 32 bits, has its own mark.
	const size, memory, name = 4<<30 + 12345, 100 << 20, "large\x1b[2J"
	marks := []int64{0, 12000, 1<<31 - 4, 1<<32 - 4, 1<<32 + 12000, size - 8}
	local, served := t.TempDir()+"/"+name, t.TempDir()
	src := assert.Must(os.Create(local))(t)
	defer src.Close()
	for _, off := range marks {
		assert.Must(src.WriteAt(fmt.Appendf(nil, "%08x", uint32(off^off>>16)), off))(t)
	}
	t.Setenv("YONDER_KEY", aKey)
	t.Setenv("YONDER_TRANSPORTS", "tcp")
	t.Setenv("TERM", "xterm")
	server := startServer(t, "--write", "--dir", served)

	screen, terminal := openTerminal(t)
	client := exec.Command("yonder", "cp", local, server.addr+"/copy")
	client.Stderr = terminal
	assert.OK(t, client.Start())
	terminal.Close()
	shown, _ := io.ReadAll(screen)
	if err := client.Wait(); err != nil || !bytes.Contains(shown, []byte(`large\x1b[2J`)) || !bytes.Contains(shown, []byte("/ 4.0 GiB")) {
		t.Fatalf("%v, and the terminal shows %.500q", err, shown)
	}
	assert.OK(t, server.Process.Signal(os.Interrupt))
	assert.OK(t, server.Wait())
	for _, c := range []*exec.Cmd{client, server.Cmd} {
		if used := c.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10; used > memory {
			t.Errorf("%s used %d MiB", c.Args[1], used>>20)
		}
	}
	if out, err := exec.Command("cmp", local, served+"/copy").CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}
