package main

import (
	"bytes"
	"crypto/rand"
	"embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

//go:embed rivals
var rivalFiles embed.FS

// A script is rivals/run, which also gives Yonder the namespaces that it gives the others.
type script struct{ dir, link string }

func unpackScript(link string) (script, error) {
	dir, err := os.MkdirTemp("", "yonder-compare-")
	if err == nil {
		err = os.CopyFS(dir, rivalFiles)
	}
	return script{dir, link}, err
}

func (s script) remove() { os.RemoveAll(s.dir) }

func (s script) command(args ...string) *exec.Cmd {
	c := exec.Command("bash", append([]string{filepath.Join(s.dir, "rivals", "run")}, args...)...)
	c.Env = append(os.Environ(), "LINK="+s.link, "TIMEOUT=60", "YONDER_KEY="+rand.Text())
	return c
}

func (s script) setUp() error {
	fmt.Fprintln(os.Stderr, "installing and building the rivals")
	if out, err := s.command("setup").CombinedOutput(); err != nil {
		return fmt.Errorf("the rivals could not be set up: %w\n%s", err, out)
	}
	return nil
}

// A result is one line from a rival, or from this program in a role.
type result struct {
	Median float64 `json:"median"`
	Cores  string  `json:"cores"` // near, far or mixed
}

func (s script) measure(args ...string) (r result, err error) {
	c := s.command(args...)
	var complaints bytes.Buffer
	c.Stderr = &complaints
	out, err := c.Output()
	if start := bytes.IndexByte(out, '{'); err == nil {
		err = json.Unmarshal(out[max(start, 0):], &r)
	}
	if err != nil {
		return r, fmt.Errorf("%v: %w\n%s", args, err, &complaints)
	}
	return r, nil
}

// play runs this program in a role.
func (s script) play(role ...string) (result, error) { return s.playIn([]string{"isolated"}, role) }

// playOn is play with a provider of the rivals' libfabric.
func (s script) playOn(provider string, role ...string) (result, error) {
	return s.playIn([]string{"fabric", provider}, role)
}

func (s script) playIn(setting, role []string) (result, error) {
	self, err := os.Executable()
	if err != nil {
		return result{}, err
	}
	return s.measure(slices.Concat(setting, []string{self}, role)...)
}
