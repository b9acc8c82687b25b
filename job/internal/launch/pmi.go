package launch

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxLine is Slurm's limit on a request. A reply may be somewhat longer.
const maxLine = 1023

// pmi speaks version 1 of that protocol: a line of fields, and one in reply.
type pmi struct {
	conn  io.ReadWriteCloser
	lines *bufio.Reader
	space string
}

// spent is set once the inherited socket has been taken, since its number will come to mean another file.
var spent atomic.Bool

func openPMI() (s store, place Place, err error) {
	if spent.Swap(true) {
		return nil, place, errors.New("a process can join only one job under this launcher")
	}
	fd, inherited, fdErr := number("PMI_FD")
	rank, _, rankErr := number("PMI_RANK")
	size, _, sizeErr := number("PMI_SIZE")
	if err := cmp.Or(fdErr, rankErr, sizeErr); err != nil {
		return nil, place, err
	}
	p, place := new(pmi), Place{"pmi", rank, size}
	if inherited == "" {
		if p.conn, err = net.Dial("tcp", variable("PMI_PORT")); err != nil {
			return nil, place, fmt.Errorf("$PMI_PORT: %w", err)
		}
	} else if _, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); err != nil {
		return nil, place, fmt.Errorf("$PMI_FD is %d, which a program between the launcher and this one must keep open: %w", fd, err)
	} else {
		unix.CloseOnExec(fd)
		p.conn = os.NewFile(uintptr(fd), "the launcher's socket")
	}
	if err := p.begin(&place, inherited == ""); err != nil {
		p.conn.Close()
		return nil, place, err
	}
	return p, place, nil
}

func (p *pmi) begin(place *Place, dialled bool) (err error) {
	p.lines = bufio.NewReaderSize(p.conn, 2*maxLine)
	if dialled {
		id, _, _ := number("PMI_ID")
		_, err = p.ask(fmt.Sprint("initack pmiid=", id), "initack")
		for i := 0; i < 3 && err == nil; i++ { // It goes on with the size, the rank, and whether to debug.
			var fields map[string]string
			fields, err = p.read("set")
			for name, n := range map[string]*int{"rank": &place.Rank, "size": &place.Size} {
				if text, has := fields[name]; has && err == nil {
					*n, err = strconv.Atoi(text)
				}
			}
		}
	}
	if err == nil {
		_, err = p.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")
	}
	if err != nil {
		return err
	}
	fields, err := p.ask("get_my_kvsname", "my_kvsname")
	p.space = fields["kvsname"]
	return err
}

func (p *pmi) ask(request, reply string) (map[string]string, error) {
	line := "cmd=" + request + "\n"
	if len(line) > maxLine {
		return nil, fmt.Errorf("PMI takes lines of up to %d bytes, and this one has %d", maxLine, len(line))
	}
	if _, err := io.WriteString(p.conn, line); err != nil {
		return nil, fmt.Errorf("PMI: %w", err)
	}
	return p.read(reply)
}

func (p *pmi) read(reply string) (map[string]string, error) {
	line, err := p.lines.ReadSlice('\n')
	if err != nil {
		return nil, fmt.Errorf("PMI: awaiting the launcher's %s: %w", reply, err)
	}
	fields := map[string]string{}
	for field := range strings.FieldsSeq(string(line)) {
		name, value, _ := strings.Cut(field, "=")
		fields[name] = value
	}
	if fields["cmd"] != reply || cmp.Or(fields["rc"], "0") != "0" {
		return nil, fmt.Errorf("PMI: for %s the launcher says %.200q", reply, strings.TrimSpace(string(line)))
	}
	return fields, nil
}

func (p *pmi) Put(key, text string) error {
	_, err := p.ask(fmt.Sprintf("put kvsname=%s key=%s value=%s", p.space, key, text), "put_result")
	return err
}

func (p *pmi) Fence() error {
	_, err := p.ask("barrier_in", "barrier_out")
	return err
}

func (p *pmi) Get(_ int, key string) (string, error) {
	fields, err := p.ask(fmt.Sprintf("get kvsname=%s key=%s", p.space, key), "get_result")
	return fields["value"], err
}

func (p *pmi) Close() error {
	_, err := p.ask("finalize", "finalize_ack")
	return errors.Join(err, p.conn.Close())
}
