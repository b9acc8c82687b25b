package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// server returns the address in args. If there is none it starts a second
// process to serve, with a fresh key that it puts in config. That process ends
// with stop, or with this one.
func server(args []string, config *yonder.Config, flags ...string) (addr string, stop func(), err error) {
	if len(args) > 0 {
		return args[0], func() {}, nil
	}
	self, err := executable()
	if err != nil {
		return "", nil, err
	}
	config.Key = []byte(key.New())
	flags = append(flags, "--provider="+config.Provider)
	for _, device := range config.Devices {
		flags = append(flags, "--device="+device)
	}
	partner := exec.Command(self, append([]string{"serve", "--listen", "127.0.0.1:0", "--partner", "--transport", strings.Join(transport.Names, ",")}, flags...)...)
	partner.Env, partner.Stderr = key.ChildEnvironment(), os.Stderr
	lifeline, inErr := partner.StdinPipe()
	output, outErr := partner.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return "", nil, err
	}
	if err := partner.Start(); err != nil {
		return "", nil, err
	}
	stop = func() {
		lifeline.Close()
		_ = partner.Wait()
	}
	// A pipe keeps the key out of the process's environment. If the write fails, so does the read below.
	_, _ = fmt.Fprintf(lifeline, "%s\n", config.Key)
	line, _ := bufio.NewReader(output).ReadString('\n')
	addr, ok := strings.CutPrefix(strings.TrimSpace(line), listening)
	if !ok {
		stop()
		return "", nil, fmt.Errorf("the second process did not start: %v", partner.ProcessState)
	}
	return addr, stop, nil
}

// partnerKey is how the second process gets its key: as the first line of its input.
func partnerKey(input io.Reader) ([]byte, error) {
	line, err := bufio.NewReader(input).ReadSlice('\n')
	if err != nil {
		return nil, fmt.Errorf("read the key from standard input: %w", err)
	}
	return line, nil
}

// executable returns this program's file. With no /proc, it goes by the name that it was started with.
func executable() (string, error) {
	path, err := os.Executable()
	if err != nil {
		if path, err = exec.LookPath(os.Args[0]); err != nil {
			err = fmt.Errorf("a second process cannot be started; mount /proc, or run this one by its path: %w", err)
		}
	}
	return path, err
}
