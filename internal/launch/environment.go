package launch

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/finding"
)

// rooted is a Launcher that has only variables: the ranks meet at an address of rank 0's.
type rooted struct {
	place  Place
	root   string
	job    string // the launcher's name for it, if any
	config yonder.Config
}

func fromEnvironment(c yonder.Config) (Launcher, error) {
	// A batch script has Slurm's other variables too, though it is no rank.
	size, sizeFrom, sizeErr := number("YONDER_SIZE", "WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")
	rank, rankFrom, rankErr := number("YONDER_RANK", "RANK", "JOB_COMPLETION_INDEX", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")
	root, rootErr := rootAddress()
	l := &rooted{place: Place{"environment", rank, size}, root: root, config: yonder.Config{
		Key: c.Key, Transports: []string{"tcp"}, Encrypt: true, PeerTimeout: c.PeerTimeout, MaxPeers: 2 * size, Logger: c.Logger,
	}}
	switch rankFrom {
	case "RANK":
		l.job = variable("TORCHELASTIC_RUN_ID")
	case "SLURM_PROCID":
		l.job = variable("SLURM_JOB_ID")
	}
	switch err := cmp.Or(sizeErr, rankErr, rootErr); {
	case sizeFrom == "" && (rankFrom == "" || rankFrom == "SLURM_PROCID"):
		l.place = Place{"none", 0, 1}
	case err != nil:
		return nil, err
	case sizeFrom == "":
		return nil, fmt.Errorf("$%s gives a rank, but nothing gives the job's size: set $YONDER_SIZE", rankFrom)
	case size <= 1:
	case rankFrom == "":
		return nil, fmt.Errorf("$%s gives a size, but nothing gives this process's rank: set $YONDER_RANK", sizeFrom)
	case root == "" && sizeFrom == "SLURM_STEP_NUM_TASKS":
		return nil, fmt.Errorf("srun has started %d ranks with no way to meet: give it --mpi=pmi2 or --mpi=pmix, or set $YONDER_ROOT", size)
	case root == "":
		return nil, fmt.Errorf("$%s gives %d ranks, but nothing says where they meet: set $YONDER_ROOT to a HOST:PORT of rank 0", sizeFrom, size)
	}
	return l, nil
}

func rootAddress() (string, error) {
	from, addr := "$YONDER_ROOT", variable("YONDER_ROOT")
	if addr == "" {
		if variable("MASTER_ADDR") == "" {
			return "", nil
		}
		port, _, err := number("MASTER_PORT")
		if err != nil {
			return "", err
		}
		// PyTorch's own store listens on that port, and another job's often on the next.
		from, addr = "$MASTER_ADDR with $MASTER_PORT", net.JoinHostPort(variable("MASTER_ADDR"), strconv.Itoa(cmp.Or(port, 29500)+1000))
	}
	host, port, err := net.SplitHostPort(addr)
	if n, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil || n == 0 || host == "" || finding.Text(addr) != addr {
		return "", fmt.Errorf("%s gives %.300q, which is not of the form HOST:PORT", from, addr)
	}
	return addr, nil
}

func (l *rooted) Place() Place                            { return l.place }
func (*rooted) Key(context.Context, bool) ([]byte, error) { return nil, nil }
func (*rooted) Close(context.Context) error               { return nil }
