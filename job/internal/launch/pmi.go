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

// pmi is a client of PMI-1. Each request and each reply is one line of name=value fields.
type pmi struct {
	conn    io.ReadWriteCloser
	lines   *bufio.Reader
	kvsName string
}

// pmiOpened is set once the inherited socket has been taken, because its descriptor may later be reused for another file.
var pmiOpened atomic.Bool

func openPMI() (s store, place Place, err error) {
	if pmiOpened.Swap(true) {
		return nil, place, errors.New("a process can join only one job under this launcher")
	}
	fd, inherited, fdErr := number("PMI_FD")
	rank, _, rankErr := number("PMI_RANK")
	size, _, sizeErr := number("PMI_SIZE")
	if err := cmp.Or(fdErr, rankErr, sizeErr); err != nil {
		return nil, place, err
	}
	p := new(pmi)
	place = Place{"pmi", rank, size}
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

// begin performs the handshake. On a dialed connection, the launcher also sends the rank and the size.
func (p *pmi) begin(place *Place, dialed bool) (err error) {
	p.lines = bufio.NewReaderSize(p.conn, 2*maxLine)
	if dialed {
		id, _, _ := number("PMI_ID")
		_, err = p.request(fmt.Sprint("initack pmiid=", id), "initack")
		for i := 0; i < 3 && err == nil; i++ { // Three more lines follow: the size, the rank, and whether to debug.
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
		_, err = p.request("init pmi_version=1 pmi_subversion=1", "response_to_init")
	}
	if err != nil {
		return err
	}
	fields, err := p.request("get_my_kvsname", "my_kvsname")
	p.kvsName = fields["kvsname"]
	return err
}

func (p *pmi) request(command, reply string) (map[string]string, error) {
	line := "cmd=" + command + "\n"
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
	_, err := p.request(fmt.Sprintf("put kvsname=%s key=%s value=%s", p.kvsName, key, text), "put_result")
	return err
}

func (p *pmi) Fence() error {
	_, err := p.request("barrier_in", "barrier_out")
	return err
}

func (p *pmi) Get(_ int, key string) (string, error) {
	fields, err := p.request(fmt.Sprintf("get kvsname=%s key=%s", p.kvsName, key), "get_result")
	return fields["value"], err
}

func (p *pmi) Close() error {
	_, err := p.request("finalize", "finalize_ack")
	return errors.Join(err, p.conn.Close())
}
