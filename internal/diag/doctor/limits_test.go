package doctor

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
	"github.com/yonder-rdma/yonder/internal/diag/paste"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// writeLog writes lines that all differ, many of them with something for the doctor to keep.
func writeLog(w io.Writer, size int) {
	for i := 0; size > 0; i++ {
		n, _ := fmt.Fprintf(w, "node%d:%d:77 [0] NCCL INFO Channel %02d : %d[0] -> 1[1] [send] via NET/IB/0/GDRDMA\n", i%90, i, i%32, i)
		size -= n
		if i%16 == 0 {
			n, _ = fmt.Fprintf(w, "[%d.5] [h:1:0] ib_md.c:3 UCX DIAG ibv_reg_mr(address=%#x, length=4096) failed: No such process\nuser@host%[1]d:~$ ibstat\nCA 'dev_%[1]d'\nmod%[1]d 16384 0\n", i, i<<24)
			size -= n
		}
	}
}

func TestTheLastLineOfALongLogCountsAndTheRestIsNotKept(t *testing.T) {
	long.Only(t)
	r, w := io.Pipe()
	go func() {
		writeLog(w, 4<<20)
		fmt.Fprintln(w, "[node1:4412] Read -1, expected 131072, errno = 1")
		w.Close()
	}()
	diagnose(t, "The patterns are compiled once.")
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	known := facts.New()
	err := paste.Read(known, r)
	runtime.GC()
	runtime.ReadMemStats(&after)
	if id, _ := leading(Diagnose(known)); err != nil || id != "cma-ptrace-denied" || after.HeapAlloc > before.HeapAlloc+1<<20 {
		t.Errorf("got %s and %v, and it keeps %d bytes", id, err, after.HeapAlloc-before.HeapAlloc)
	}
}

func BenchmarkLog(b *testing.B) {
	var log bytes.Buffer
	writeLog(&log, 100e6)
	b.SetBytes(int64(log.Len()))
	for b.Loop() {
		_ = paste.Read(facts.New(), bytes.NewReader(log.Bytes()))
	}
}

func TestWhatIsNotTextIsRefused(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	writeLog(w, 1<<16)
	w.Close()
	assert.ErrorSays(t, paste.Read(facts.New(), &packed), "unpack it")
}

func TestNamesInTheTextStayText(t *testing.T) {
	const table = "link mlx5_0/1 state DOWN physical_state DISABLED netdev "
	for name, want := range map[string]string{"ens2f0": "ens2f0", "$(reboot)": "INTERFACE", "a;b": "INTERFACE", "-x": "INTERFACE", "a\u202e\a'b": "INTERFACE"} {
		f := diagnose(t, table+name)[0]
		if !strings.Contains(f.Fix, "`sudo ip link set "+want+" up`") || strings.ContainsAny(f.Evidence, "\a\u202e") {
			t.Errorf("%q: got %+v", name, f)
		}
	}
}

func TestScrambledCasesBreakNothing(t *testing.T) {
	lines := strings.Split(strings.Join(slices.Sorted(maps.Values(cases(t))), "\n"), "\n")
	random := rand.New(rand.NewPCG(7, 8))
	for range long.Choose(50, 400) {
		var text strings.Builder
		for at := 0; text.Len() < 2000; at++ {
			if random.IntN(4) == 0 {
				at = random.IntN(len(lines))
			}
			line := lines[at%len(lines)]
			cut := random.IntN(len(line) + 1)
			text.WriteString([]string{line + "\n", line + "\n", line[:cut] + "\n", line[cut:] + " ", line[:cut] + "İ\xff" + line[cut:] + "\n"}[random.IntN(5)])
		}
		for _, f := range diagnose(t, text.String()) {
			if f.Evidence == "" || f.Fix == "" {
				t.Fatalf("got %+v for:\n%s", f, &text)
			}
		}
	}
}
