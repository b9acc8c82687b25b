package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/bench"
	"github.com/yonder-rdma/yonder/internal/scratch"
)

// anyCPU leaves a process unpinned.
const anyCPU = -1

// startOwner starts the process that owns the memory, which ends with this one, and returns its address.
func startOwner(cpu int) (addr string, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	args := []string{self, "owner", strconv.Itoa(cpu), "127.0.0.1:0"}
	if namespace := os.Getenv("TARGET_NET"); namespace != "" {
		args = []string{"nsenter", "--net=/proc/self/fd/" + namespace, self, "owner", strconv.Itoa(cpu), "192.0.2.2:0"}
	}
	process := exec.Command(args[0], args[1:]...)
	process.Stderr = os.Stderr
	lifeline, inErr := process.StdinPipe()
	output, outErr := process.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return "", err
	}
	if err := process.Start(); err != nil {
		return "", err
	}
	go func() {
		_ = process.Wait()
		lifeline.Close()
	}()
	line, err := bufio.NewReader(output).ReadString('\n')
	return strings.TrimSpace(line), err
}

// serveAsOwner is `yonder serve`, with the chores that the conditions need.
func serveAsOwner(args []string) error {
	if cpu, _ := strconv.Atoi(args[0]); cpu != anyCPU {
		if err := bench.Pin(cpu); err != nil {
			return err
		}
	}
	node, err := yonder.Open(yonder.Config{Listen: args[1], Stripes: 4, Plaintext: true})
	if err != nil {
		return err
	}
	fmt.Println(node.Addr())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	(&scratch.Server{Node: node, Limit: 1 << 30, Runner: new(chorist).do}).Serve(context.Background())
	return nil
}
