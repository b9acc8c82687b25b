package launch

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

// apinfo returns PALS's file for ranks on the hosts of the given indexes. The offsets are those of its C header.
func apinfo(version uint32, ranks []int32, hosts ...string) []byte {
	const headerSize, rankSize, hostSize = 160, 12, 68
	order := binary.NativeEndian
	file := make([]byte, headerSize)
	order.PutUint32(file, version)
	table := func(at, entrySize, count int) {
		order.PutUint64(file[at:], uint64(entrySize))
		order.PutUint64(file[at+8:], uint64(len(file)))
		order.PutUint32(file[at+16:], uint32(count))
	}
	table(64, rankSize, len(ranks))
	for _, host := range ranks {
		file = append(file, make([]byte, 8)...)
		file = order.AppendUint32(file, uint32(host))
	}
	table(88, hostSize, len(hosts))
	for _, name := range hosts {
		entry := make([]byte, hostSize)
		copy(entry[4:], name)
		file = append(file, entry...)
	}
	order.PutUint64(file[8:], uint64(len(file)))
	return file
}

func TestARankOfAnyLauncherJoinsOrFailsButIsNeverAlone(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string][]byte{
		"three": apinfo(5, []int32{1, 0, 0}, "nid1", "nid2"),
		"one":   apinfo(1, []int32{0}, "nid1"),
		"cut":   apinfo(5, []int32{0, 0}, "nid1")[:190],
		"odd":   apinfo(5, []int32{0, 0}, "nid\x1b[2J"),
	} {
		assert.OK(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	assert.OK(t, unix.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	const (
		alone  = `^{(none|environment) 0 1} `
		port   = `:6\d{4}$`
		noRoot = `has started 2 ranks with no way to meet.*set \$YONDER_ROOT`
		noSize = `but not the job's size.*set \$YONDER_SIZE and \$YONDER_ROOT`
		slurm  = "SLURM_PROCID=1;SLURM_STEP_NUM_TASKS=2;SLURM_STEP_NODELIST="
	)
	for _, c := range [][2]string{
		{"PALS_RANKID=2;PALS_APINFO=DIR/three;PBS_NODENUM=0", "^{environment 2 3} nid2" + port},
		{"PALS_RANKID=0;PALS_APINFO=DIR/three;YONDER_ROOT=a:1", "^{environment 0 3} a:1$"},
		{"PALS_RANKID=0;PALS_APINFO=DIR/one", alone},
		{"PALS_RANKID=0;PMI_RANK=0;PMI_SIZE=1", alone},
		{"PALS_RANKID=1;PMI_RANK=1;PMI_SIZE=2", "PALS " + noRoot},
		{"PALS_RANKID=1;PMI_SIZE=2;YONDER_ROOT=a:1", "^{environment 1 2} a:1$"},
		{"PALS_RANKID=0", noSize},
		{"PALS_RANKID=0;PALS_APINFO=DIR/absent", "no such file.*--pmi=pmix"},
		{"PALS_RANKID=0;PALS_APINFO=DIR/cut", "not in a known format"},
		{"PALS_RANKID=0;PALS_APINFO=DIR/fifo", "not in a known format"},
		{"PALS_RANKID=0;PALS_APINFO=DIR/odd", `nid\\x1b.*not of the form HOST:PORT`},
		{"PALS_RANKID=2;PALS_APINFO=DIR/three;YONDER_RANK=0;YONDER_SIZE=1", alone},

		{slurm + "n[07-09,12],m1", "^{environment 1 2} n07" + port},
		{slurm + "r[1-2]n[3,5].ib,m[1-2]", `^{environment 1 2} r1n3\.ib` + port},
		{slurm + "login,n[1-2]", "^{environment 1 2} login" + port},
		{slurm + "n[1-", "not a list of hosts"},
		{slurm + "n[1-2];SLURM_PROCID=0;SLURM_NODEID=1", "rank 0 is not on the first host"},
		{slurm + "n1;OMPI_COMM_WORLD_RANK=3;OMPI_COMM_WORLD_SIZE=8;YONDER_ROOT=a:1", "^{environment 3 8} a:1$"},
		{"SLURM_PROCID=1", noSize},

		{"PMI_RANK=0;PMI_SIZE=2", noRoot},
		{"FLUX_URI=u;FLUX_TASK_RANK=0;FLUX_JOB_SIZE=2", "no way to meet: give it -o pmi=simple"},
		{"JSM_NAMESPACE_RANK=0;JSM_NAMESPACE_SIZE=2", noRoot},
		{"MV2_COMM_WORLD_RANK=0;MV2_COMM_WORLD_SIZE=2", noRoot},
		{"MPIRUN_RANK=0;MPIRUN_NPROCS=2", noRoot},
		{"HOROVOD_RANK=0;HOROVOD_SIZE=2", noRoot},
		{"AWS_BATCH_JOB_NODE_INDEX=0;AWS_BATCH_JOB_NUM_NODES=2", noRoot},
		{"PMIX_RANK=0", noSize},
		{"ALPS_APP_PE=0;SLURM_PROCID=0", "aprun.*" + noSize},
		{"PBS_VNODENUM=1;PBS_NODENUM=0", noSize},
		{"PBS_NODENUM=1", noSize},
		{"PBS_VNODENUM=0;YONDER_SIZE=2;YONDER_ROOT=a:1", "^{environment 0 2} a:1$"},
		{"LSF_PM_TASKID=2;YONDER_SIZE=2;YONDER_ROOT=a:1", "^{environment 1 2} a:1$"},

		// These are batch scripts, and launches of one task.
		{"SLURM_JOB_ID=7;SLURM_PROCID=0;SLURM_NTASKS=8;SLURM_ARRAY_TASK_ID=3", alone},
		{"SLURM_PROCID=0;SLURM_NTASKS=8;SLURM_STEP_NUM_TASKS=1;SLURM_STEP_NODELIST=n1", alone},
		{"PBS_JOBID=7;PBS_NODENUM=0;PBS_VNODENUM=0;PBS_TASKNUM=1;PBS_NP=8", alone},
		{"LSB_JOBID=7;LSB_DJOB_NUMPROC=8", alone},
		{"FLUX_URI=u;PALS_RANKID=0;PALS_APINFO=DIR/three", alone},
	} {
		t.Run(c[0], func(t *testing.T) {
			got, err := placeUnder(t, strings.ReplaceAll(c[0], "DIR", dir))
			if err != nil {
				got = err.Error()
			}
			if !regexp.MustCompile(c[1]).MatchString(got) {
				t.Errorf("got %q, want %s", got, c[1])
			}
		})
	}
}

func TestStepsThatShareAHostUseDifferentPorts(t *testing.T) {
	const step = "SLURM_PROCID=1;SLURM_STEP_NUM_TASKS=2;SLURM_STEP_NODELIST=n1;SLURM_JOB_ID=7;SLURM_STEP_ID="
	first, _ := placeUnder(t, step+"0")
	second, _ := placeUnder(t, step+"1")
	if first == second {
		t.Errorf("both are %q", first)
	}
}
