package launch

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func clearEnvironment(t testing.TB) {
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		t.Setenv(name, "")
	}
}

// placeUnder returns the place and the root that a process finds with just these variables, which semicolons separate.
func placeUnder(t *testing.T, variables string) (string, error) {
	clearEnvironment(t)
	for pair := range strings.FieldsFuncSeq(variables, func(r rune) bool { return r == ';' }) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	pmiOpened.Store(false)
	l, err := Find(t.Context(), yonder.Config{})
	if err != nil {
		return "", err
	}
	return fmt.Sprint(l.Place(), " ", l.(*envLauncher).root), nil
}

func TestTheEnvironmentGivesAPlaceOrSaysWhatIsMissing(t *testing.T) {
	for variables, want := range map[string]string{
		"":                              "{none 0 1} ",
		"SLURM_PROCID=0;SLURM_NTASKS=8": "{none 0 1} ", // a batch script
		"RANK=1;WORLD_SIZE=2;MASTER_ADDR=::1;MASTER_PORT=5000":                  "{environment 1 2} [::1]:6000",
		"RANK=1;WORLD_SIZE=2;MASTER_ADDR=a;MASTER_PORT=65000":                   "{environment 1 2} a:64000",
		"JOB_COMPLETION_INDEX=2;YONDER_SIZE= \"3\"\r\n;YONDER_ROOT=\ufeffa.b:7": "{environment 2 3} a.b:7",
		"YONDER_RANK=0;YONDER_SIZE=1;PMIX_NAMESPACE=outer;RANK=5":               "{environment 0 1} ",
		"SLURM_PROCID=1;SLURM_STEP_NUM_TASKS=2":                                 "--mpi=pmi2",
		"JOB_COMPLETION_INDEX=0":                                                "set $YONDER_SIZE",
		"WORLD_SIZE=2":                                                          "set $YONDER_RANK",
		"RANK=0;WORLD_SIZE=2":                                                   "set $YONDER_ROOT",
		"RANK=2;WORLD_SIZE=2;YONDER_ROOT=a:1":                                   "from 0 to 1, and this one is 2",
		"RANK=0;WORLD_SIZE=0":                                                   "from 1 to 1048576 ranks",
		"RANK=$(index);WORLD_SIZE=2":                                            `$RANK is "$(index)"`,
		"RANK=0;WORLD_SIZE=2;YONDER_ROOT=node":                                  "HOST:PORT",
		"PMI_FD=999;PMI_RANK=0;PMI_SIZE=2":                                      "must keep open",
	} {
		t.Run(variables, func(t *testing.T) {
			got, err := placeUnder(t, variables)
			if err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("got %q, %v; want %s", got, err, want)
			}
		})
	}
}

// A table is a launcher's store, which a test can inspect as an eavesdropper could.
type table struct {
	texts  sync.Map
	fences [2]sync.WaitGroup
}

// A rankStore is one rank's view of a table.
type rankStore struct {
	*table
	fenced int
}

func (t *table) Put(key, text string) error { t.texts.Store(key, text); return nil }
func (*table) Close() error                 { return nil }

func (t *table) Get(_ int, key string) (string, error) {
	text, _ := t.texts.Load(key)
	return text.(string), nil
}

func (s *rankStore) Fence() error {
	s.fences[s.fenced].Done()
	s.fences[s.fenced].Wait()
	s.fenced++
	return nil
}

func TestAllRanksGetOneKeyThatTheLauncherNeverSees(t *testing.T) {
	const size = 3
	shared, keys := new(table), make([][]byte, size)
	shared.fences[0].Add(size)
	shared.fences[1].Add(size)
	var ranks sync.WaitGroup
	for rank := range size {
		ranks.Go(func() {
			keys[rank], _ = (&storeLauncher{&rankStore{table: shared}, Place{"pmi", rank, size}}).Key(t.Context(), rank == 0)
		})
	}
	ranks.Wait()
	if len(keys[0]) < 16 || !bytes.Equal(keys[0], keys[1]) || !bytes.Equal(keys[0], keys[2]) {
		t.Fatalf("the keys are %q", keys)
	}
	for name, text := range shared.texts.Range {
		if b, err := encoding.DecodeString(text.(string)[1:]); err != nil || bytes.Contains(b, keys[0]) {
			t.Errorf("%s holds the key, or is not encoded: %v", name, err)
		}
	}
}

func TestALongCardCrossesAStoreInLinesThatFitPMI(t *testing.T) {
	for _, size := range []int{0, partSize, partSize + 1, MaxCard, MaxCard + 1} {
		shared := new(table)
		shared.fences[0].Add(1)
		card := make([]byte, size)
		rand.Read(card)
		l := &storeLauncher{&rankStore{table: shared}, Place{"pmi", maxSize - 1, maxSize}}
		cards, err := l.Exchange(t.Context(), card, []int{maxSize - 1})
		if (err != nil) != (size > MaxCard) || err == nil && !bytes.Equal(cards[0], card) {
			t.Errorf("a card of %d bytes has not come back as it was: %v", size, err)
		}
		for name, text := range shared.texts.Range {
			p := &pmi{conn: discard{}, kvsName: strings.Repeat("k", 256), lines: bufio.NewReader(strings.NewReader("cmd=put_result\n"))}
			assert.OK(t, p.Put(name.(string), text.(string)))
		}
	}
}

type discard struct{ io.ReadWriteCloser }

func (discard) Write(b []byte) (int, error) { return len(b), nil }

func TestPMIRepliesAreReadByNameAndTheirFailuresQuoted(t *testing.T) {
	for reply, want := range map[string]string{
		"cmd=get_result rc=0 msg=success value=v\n": "v",
		"value=v  cmd=get_result\r\n":               "v",
		"cmd=get_result rc=-1 msg=\x1b[2J\n":        `rc=-1 msg=\x1b[2J"`,
		"cmd=barrier_out\n":                         "the launcher says",
		"cmd=get_result value=cut":                  "EOF",
		strings.Repeat("x", 5000) + "\n":            "buffer full",
	} {
		p := &pmi{conn: discard{}, lines: bufio.NewReaderSize(strings.NewReader(reply), 2*maxLine)}
		if got, err := p.Get(0, "k"); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) || (err == nil) != (want == "v") {
			t.Errorf("%.40q: got %q, %v", reply, got, err)
		}
	}
}
