package conformance

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

// The host boots the lab's guest again and again on the same disks. There, logs are appended to
// on every medium and transport, and each acknowledged record is announced, until the host kills QEMU.
// The next boot looks for those records.
const (
	vmVariable     = "CONFORMANCE_VM" // on the host: the path of tools/lab/vm
	ackedVariable  = "CONFORMANCE_ACKED"
	domainVariable = "CONFORMANCE_DOMAIN"

	powerCuts  = 10
	logSize    = 16 * mib
	recordSize = 1000
	// unflushed is a log that never calls Persist. It must lose records, which shows that the test can see a loss.
	unflushed = "ext4-tcp-unflushed"
)

var logs = []string{"ext4-tcp", "ext4-verbs", "fsdax-tcp", "fsdax-verbs", "devdax-tcp", "devdax-verbs", unflushed}

func logRecord(log, n int) []byte {
	b := pattern(byte(log), recordSize)
	for at := 0; at < recordSize; at += 8 {
		binary.LittleEndian.PutUint32(b[at:], uint32(n))
	}
	return b
}

func TestPowerCutsLoseNothingThatWasPersisted(t *testing.T) {
	vm := os.Getenv(vmVariable)
	if vm == "" {
		t.Skip("this test boots the lab: see tools/lab/power")
	}
	state := t.TempDir()
	random := rand.New(rand.NewPCG(5, 6))
	acked := map[string]int{}
	lossy := 0
	for boot := range powerCuts + 1 {
		lost := runUntilCut(t, vm, state, boot, acked, time.Duration(random.IntN(300))*time.Millisecond)
		for _, name := range logs {
			n, checked := lost[name]
			switch {
			case !checked:
				t.Fatalf("boot %d did not check %s", boot, name)
			case n > 0 && name != unflushed:
				t.Fatalf("after cut %d, %s has lost %d records", boot, name, n)
			case n > 0:
				lossy++
			}
		}
	}
	t.Logf("acknowledged: %v; without its flush, the log lost records in %d of %d cuts", acked, lossy, powerCuts)
	if lossy < powerCuts/2 {
		t.Errorf("the test cannot tell: without its flush, the log lost records in only %d cuts", lossy)
	}
}

// runUntilCut brings acked up to date, and returns how many of the earlier records each log had lost.
func runUntilCut(t *testing.T, vm, state string, boot int, acked map[string]int, delay time.Duration) (lost map[string]int) {
	domain := []string{"", "mem-ctrl", "cpu"}[boot%3]
	tests := "TestVerbsAndTCPAppend"
	args := []string{"--state", state, "--timeout", "300"}
	if domain != "" {
		args = append(args, "--domain", domain)
	}
	if boot < 3 {
		args, tests = append(args, "--rails"), tests+"|OnPersistentMemory"
	}
	cmd := exec.Command(vm, append(args, "--", "env", domainVariable+"="+domain, ackedVariable+"="+string(assert.Must(json.Marshal(acked))(t)),
		assert.Must(os.Executable())(t), "-test.failfast", "-test.run", tests)...)
	output := assert.Must(cmd.StdoutPipe())(t)
	var printed bytes.Buffer
	cmd.Dir = t.TempDir()
	cmd.Stderr = cmd.Stdout
	assert.OK(t, cmd.Start())

	lost, fresh := map[string]int{}, map[string]int{}
	ready := 0
	var cut *time.Timer
	for lines := bufio.NewScanner(output); lines.Scan(); {
		var word, name string
		var n int
		_, err := fmt.Sscanf(lines.Text(), "%s %s %d.", &word, &name, &n)
		switch {
		case err == nil && word == "lost":
			lost[name] = n
		case err == nil && word == "acked":
			acked[name] = n
			fresh[name]++
			if fresh[name] == 5 {
				ready++
			}
		default:
			printed.WriteString(lines.Text() + "\n")
		}
		if ready == len(logs) && cut == nil {
			qemu := assert.Must(strconv.Atoi(strings.TrimSpace(string(assert.Must(os.ReadFile(state + "/qemu.pid"))(t)))))(t)
			cut = time.AfterFunc(delay, func() { _ = syscall.Kill(qemu, syscall.SIGKILL) })
		}
	}
	err := cmd.Wait()
	if cut == nil || cut.Stop() || strings.Contains(printed.String(), "FAIL") {
		t.Fatalf("boot %d did not last until its cut: %v\n%s", boot, err, &printed)
	}
	return lost
}

// This is the guest's part, which does not return.
func TestVerbsAndTCPAppendUntilThePowerIsCut(t *testing.T) {
	var acked map[string]int
	if json.Unmarshal([]byte(os.Getenv(ackedVariable)), &acked) != nil {
		t.Skip("this is the guest's half of the power cuts: see tools/lab/power")
	}
	ctx := testContext(t)
	devices := []string{"rxe0"}
	owner := open(t, Options{Listen: "127.0.0.1:0", Devices: devices, PeerTimeout: hangLimit}.config())
	users := map[string]*yonder.Node{}
	peers := map[string]*yonder.Peer{}
	for _, transport := range []string{"tcp", "verbs"} {
		users[transport] = open(t, Options{Transports: []string{transport}, Devices: devices, PeerTimeout: hangLimit}.config())
		peers[transport] = assert.Must(users[transport].Dial(ctx, owner.Addr()))(t)
	}
	device := assert.Must(owner.MapFile(os.Getenv("LAB_DEVDAX"), all, yonder.NICDurable()))(t)
	begin, ended := make(chan None), make(chan error)
	for log, name := range logs {
		medium, transport := strings.Split(name, "-")[0], strings.Split(name, "-")[1]
		var region *yonder.Region
		path := map[string]string{"ext4": "/mnt/disk/", "fsdax": "/mnt/pmem/"}[medium] + name
		switch {
		case medium == "devdax":
			region = assert.Must(device.Grant(int64(log)*logSize, logSize, all))(t)
		case len(acked) == 0:
			region = assert.Must(owner.CreateFile(path, logSize, all))(t)
		default:
			region = assert.Must(owner.MapFile(path, all))(t)
		}
		lost := 0
		for n := range acked[name] {
			if place := region.Bytes()[n*recordSize:][:recordSize]; !bytes.Equal(place, logRecord(log, n)) {
				lost++
				copy(place, logRecord(log, n)) // so that the next cut counts only its own
			}
		}
		fmt.Printf("lost %s %d.\n", name, lost)
		if lost > 0 {
			assert.OK(t, region.Remote().Persist(ctx, 0, logSize))
		}
		r := assert.Must(peers[transport].Attach(ctx, region.Handle()))(t)
		q := users[transport].NewQueue()
		go func() {
			<-begin
			for n := acked[name]; ; n++ {
				// The two halves are completed in turn, so that an adapter writes the first where it can.
				src := logRecord(log, n)
				off := int64(n) * recordSize
				err := r.Write(ctx, src[:recordSize/2], off)
				q.Write(r, src[recordSize/2:], off+recordSize/2)
				if name != unflushed {
					q.Persist(r, off, recordSize)
				}
				if err = errors.Join(err, q.Wait(ctx)); err != nil {
					ended <- fmt.Errorf("%s: %w", name, err)
					return
				}
				fmt.Printf("acked %s %d.\n", name, n+1)
			}
		}()
	}
	close(begin)
	t.Fatal(<-ended)
}
