package job

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"github.com/yonder-rdma/yonder/internal/sys/dl"
	"github.com/yonder-rdma/yonder/internal/test/long"
	"github.com/yonder-rdma/yonder/internal/test/testenv"
)

// The commands have Debian's names. $JOB_LAUNCHER adds one more launcher, such as "pmix /opt/openmpi/bin/mpirun -n 4".
var launchers = []string{
	"pmix mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to core:overload-allowed -n 4",
	"pmi mpirun.mpich -launcher fork -iface lo -bind-to core -n 4",
	"pmi mpirun.mpich -launcher fork -iface lo -bind-to core -pmi-port -n 4",
}

func init() {
	programs["bound"] = func(ctx context.Context, j *Job) error {
		if j.Rank() == 0 {
			fmt.Println("CPUs:", runtime.NumCPU(), "GOMAXPROCS:", runtime.GOMAXPROCS(0))
		}
		// PMIx sets this as it starts.
		const name = "PMIX_MCA_psec"
		var getenv dl.Func
		if dl.Load("libc.so.6", map[string]*dl.Func{"getenv": &getenv}) == nil && os.Getenv(name) == "" {
			value := getenv.Call(uintptr(unsafe.Pointer(&[]byte(name + "\x00")[0])), 0, 0, 0, 0)
			expect(value == 0, "the launcher's library leaves C's environment alone")
		}
		return programs["collectives"](ctx, j)
	}
}

func needMPI(t *testing.T, command string) {
	t.Helper()
	_, err := exec.LookPath(command)
	testenv.Need(t, "Open MPI and MPICH", err)
}

func TestTheHashTableRunsUnchangedUnderEachLauncher(t *testing.T) {
	long.Only(t) // It links an example.
	table := t.TempDir() + "/table"
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", table, "../examples/12-hash-table").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	verified := func(t *testing.T, launcher, out string) {
		t.Helper()
		contains(t, out, "40000 keys in a job of 4 are verified", "launcher: "+launcher+";", "over shm, direct")
	}
	for _, line := range append(launchers, os.Getenv("JOB_LAUNCHER")) {
		launcher, command, given := strings.Cut(line, " ")
		if !given {
			continue
		}
		t.Run(launcher, func(t *testing.T) {
			needMPI(t, strings.Fields(command)[0])
			// No key file can be made, so the key must come from the launcher.
			env := environment(t, "XDG_CONFIG_HOME=/dev/null", "JOB_PATH=shm")
			verified(t, launcher, isolated(t, env, command+` "$1" -keys 10000`, table))
			// Here the job has a key of its own, and a shell stands between the launcher and each rank.
			out := isolated(t, env, command+` env JOB_PROGRAM=bound YONDER_KEY=`+testKey+` sh -c '"$0"; exit' "$1"`, os.Args[0])
			if strings.Contains(command, "bind-to") {
				contains(t, out, "CPUs: 1 GOMAXPROCS: 2")
			}
		})
	}
	for name, variables := range map[string]string{
		"torchrun":   "TORCHELASTIC_RUN_ID=1 PMI_FD=99 RANK=$rank WORLD_SIZE=4 MASTER_ADDR=localhost MASTER_PORT=29500",
		"srun":       "SLURM_PROCID=$rank SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NODELIST=localhost SLURM_JOB_ID=7 SLURM_STEP_ID=0",
		"kubernetes": "JOB_COMPLETION_INDEX=$rank YONDER_SIZE=4 YONDER_ROOT=localhost:7470",
	} {
		t.Run(name, func(t *testing.T) {
			out := isolated(t, environment(t), `for rank in 3 1 0 2; do `+variables+` "$1" -keys 10000 & ranks+=($!); done; for p in "${ranks[@]}"; do wait $p; done`, table)
			verified(t, "environment", out)
		})
	}
}
