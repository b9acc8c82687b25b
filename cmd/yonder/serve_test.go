package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/cmd/yonder/internal/monitor"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// A testServer is a `yonder serve --metrics` that logs to a file.
type testServer struct {
	*exec.Cmd
	addr, metrics, log string
}

func startServer(t *testing.T, args ...string) *testServer {
	t.Setenv("YONDER_DEVICES", "absent")
	s := &testServer{log: t.TempDir() + "/log"}
	s.Cmd = exec.Command("yonder", append([]string{"serve", "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"}, args...)...)
	log, err := os.Create(s.log)
	ok(t, err)
	defer log.Close()
	s.Stderr = log
	output, err := s.StdoutPipe()
	ok(t, errors.Join(err, s.Start()))
	t.Cleanup(func() { _, _ = s.Process.Kill(), s.Wait() })
	lines := bufio.NewScanner(output)
	for _, addr := range []*string{&s.addr, &s.metrics} {
		if !lines.Scan() {
			t.Fatal(s.logged())
		}
		_, *addr, _ = strings.Cut(lines.Text(), " on ")
	}
	return s
}

func (s *testServer) logged() string {
	text, _ := os.ReadFile(s.log)
	return string(text)
}

// page returns the status and the body, or the error.
func (s *testServer) page(path string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}
	reply, err := client.Get("http://" + s.metrics + path)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return reply.Status + "\n" + string(body)
}

func await(t *testing.T, text func() string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		for end := time.Now().Add(30 * time.Second); !strings.Contains(text(), part); time.Sleep(5 * time.Millisecond) {
			if time.Now().After(end) {
				t.Fatalf("%q is not in:\n%s", part, text())
			}
		}
	}
}

func (s *testServer) shows(t *testing.T, path string, parts ...string) {
	t.Helper()
	await(t, func() string { return s.page(path) }, parts...)
}

func (s *testServer) dial(t *testing.T, key string) (*yonder.Peer, error) {
	n, err := yonder.Open(yonder.Config{Key: []byte(key), Transports: []string{"shm"}})
	ok(t, err)
	t.Cleanup(func() { n.Close() })
	return n.Dial(t.Context(), s.addr)
}

const aKey = "5d1e0c7a92b84f36a0d3"

func TestMetricsAndHealthFollowWhatPeersDo(t *testing.T) {
	t.Setenv("YONDER_KEY", aKey)
	file := t.TempDir() + "/secret"
	ok(t, os.WriteFile(file, make([]byte, 8192), 0o600))
	s := startServer(t, "--mem", "m=4K", "--file", "f="+file, "--max-peers", "2")
	s.shows(t, "/healthz", "200 OK\nok\n")

	peer, err := s.dial(t, aKey)
	ok(t, err)
	for _, name := range []string{"m", "f"} {
		r, err := peer.Lookup(t.Context(), name)
		ok(t, errors.Join(err, r.Read(t.Context(), make([]byte, 100), 0)))
		if err := r.Write(t.Context(), make([]byte, 100), 0); !errors.Is(err, yonder.ErrAccess) {
			t.Fatal(err)
		}
	}
	_, _ = s.dial(t, aKey+"?")
	_, err = s.dial(t, aKey)
	ok(t, err)
	s.shows(t, "/healthz", "503", "limit of 2 peers")
	peer.Close()
	s.shows(t, "/metrics", "# TYPE yonder_peers gauge\nyonder_peers 1\n", "yonder_peers_rejected_total 1\n", "yonder_peers_lost_total 0\n",
		"# TYPE yonder_bytes_total counter\n",
		`yonder_bytes_total{side="served",transport="shm",rung="direct",class="read"} 100`+"\n",
		`yonder_operations_total{side="served",transport="shm",rung="emulated",class="read"} 1`+"\n",
		`yonder_errors_total{side="served",transport="shm",rung="direct",class="write"} 1`+"\n",
		`yonder_fallbacks_total{path="direct",id="shm-needs-alloc"} 1`+"\n")
	s.shows(t, "/healthz", "200 OK")
	ok(t, os.Truncate(file, 100))
	s.shows(t, "/healthz", "503", "truncated")
}

func TestScrapersAreLimited(t *testing.T) {
	t.Setenv("YONDER_KEY", aKey)
	s := startServer(t)
	var conns []net.Conn
	for range monitor.MaxScrapers + 1 {
		c, err := net.Dial("tcp", s.metrics)
		ok(t, err)
		conns = append(conns, c)
	}
	ok(t, conns[0].SetDeadline(time.Now().Add(monitor.ScrapeTimeout/2)))
	if _, err := conns[0].Read(make([]byte, 1)); err != io.EOF {
		t.Errorf("with one too many, the oldest got %v", err)
	}
	if page := s.page("/healthz"); !strings.HasPrefix(page, "200 OK") {
		t.Errorf("a probe among idle connections got %s", page)
	}
	for _, c := range conns {
		c.Close()
	}
}

func TestAHangupRotatesKeysFromAFolder(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("YONDER_KEY", "")
	t.Setenv("YONDER_KEY_FILE", dir)
	newKey := func(name string) string {
		ok(t, exec.Command("yonder", "key", dir+"/"+name).Run())
		text, err := os.ReadFile(dir + "/" + name)
		ok(t, err)
		return string(text)
	}
	old := newKey("old")
	s := startServer(t, "--json", "--mem", "m=4K")
	accepts := func(key string, want bool) {
		t.Helper()
		if _, err := s.dial(t, key); (err == nil) != want {
			t.Fatalf("got %v", err)
		}
	}
	reload := func(logs string) {
		before := len(s.logged())
		ok(t, s.Process.Signal(syscall.SIGHUP))
		await(t, func() string { return s.logged()[before:] }, logs)
	}
	early, err := s.dial(t, old)
	ok(t, err)

	next := newKey("next")
	accepts(next, false)
	await(t, s.logged, "the keys differ")
	reload("replaced")
	accepts(next, true)
	accepts(old, true)

	ok(t, os.WriteFile(dir+"/old", nil, 0))
	reload("the keys stay as they were")
	accepts(old, true)
	ok(t, os.Remove(dir+"/old"))
	reload("replaced")
	accepts(old, false)
	accepts(next, true)
	if _, err = early.Lookup(t.Context(), "m"); !errors.Is(err, yonder.ErrPeerLost) {
		t.Errorf("a peer with only the old key got %v", err)
	}

	ok(t, errors.Join(s.Process.Signal(syscall.SIGTERM), s.Wait()))
	for line := range strings.Lines(s.logged()) {
		var event struct{ Level, Msg string }
		if err := json.Unmarshal([]byte(line), &event); err != nil || event.Level == "" || event.Msg == "" ||
			strings.Contains(line, old[:16]) || strings.Contains(line, next[:16]) {
			t.Errorf("it logged %q", line)
		}
	}
}

func TestAHangupDoesNotEndAServerThatIsStarting(t *testing.T) {
	pipe := t.TempDir() + "/key"
	ok(t, syscall.Mkfifo(pipe, 0o600))
	t.Setenv("YONDER_KEY", "")
	t.Setenv("YONDER_KEY_FILE", pipe)
	s := exec.CommandContext(t.Context(), "yonder", "serve", "--listen", "127.0.0.1:0")
	output, err := s.StdoutPipe()
	ok(t, errors.Join(err, s.Start()))
	t.Cleanup(func() { _ = s.Wait() })
	key, err := os.OpenFile(pipe, os.O_WRONLY, 0) // It returns once the server waits for its key.
	ok(t, errors.Join(err, os.Remove(pipe), s.Process.Signal(syscall.SIGHUP)))
	_, err = key.WriteString(aKey)
	ok(t, errors.Join(err, key.Close()))
	if line, err := bufio.NewReader(output).ReadString('\n'); !strings.HasPrefix(line, listening) {
		t.Fatalf("it printed %q: %v", line, err)
	}
}

// stalledCopy returns a cp that is under way and frozen, and where its file is to appear.
func stalledCopy(t *testing.T, flags ...string) (s *testServer, cp *exec.Cmd, copied string) {
	t.Setenv("YONDER_KEY", aKey)
	src, dir := t.TempDir()+"/src", t.TempDir()
	ok(t, errors.Join(os.WriteFile(src, nil, 0o600), os.Truncate(src, 256<<20)))
	s = startServer(t, append(flags, "--write", "--dir", dir, "--peer-timeout", "1m")...)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	cp = exec.CommandContext(ctx, "yonder", "cp", "--encrypt", "--transport", "tcp", src, s.addr+"/copy")
	ok(t, cp.Start())
	s.shows(t, "/metrics", "yonder_regions 1\n")
	ok(t, errors.Join(cp.Process.Signal(syscall.SIGSTOP), s.Process.Signal(syscall.SIGTERM)))
	return s, cp, dir + "/copy"
}

func TestTerminationLetsACopyFinish(t *testing.T) {
	long.Only(t)
	s, cp, copied := stalledCopy(t, "--drain-timeout", "5m") // An emulated CPU encrypts slowly.
	s.shows(t, "/healthz", "503", "shutting down")
	ok(t, errors.Join(cp.Process.Signal(syscall.SIGCONT), cp.Wait(), s.Wait()))
	if info, err := os.Stat(copied); err != nil || info.Size() != 256<<20 {
		t.Fatal(info, err)
	}
}

func TestTerminationWaitsOnlySoLong(t *testing.T) {
	s, cp, copied := stalledCopy(t, "--drain-timeout", "100ms")
	_ = s.Wait()
	if s.ProcessState.ExitCode() != 1 {
		t.Error(s.ProcessState)
	}
	await(t, s.logged, "the --drain-timeout of 100ms has passed")
	ok(t, cp.Process.Signal(syscall.SIGCONT))
	if _, err := os.Stat(copied); err == nil || cp.Wait() == nil {
		t.Error("the copy passes for whole")
	}
}
