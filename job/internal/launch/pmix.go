package launch

import (
	"fmt"
	"os"
	"regexp"

	"github.com/yonder-rdma/yonder/internal/sys/pmix"
)

func openPMIx() (store, Place, error) {
	c, err := pmix.Open(pmixLibrary())
	if err != nil {
		return nil, Place{}, fmt.Errorf("%w; add the folder of the launcher's libpmix.so.2 to $LD_LIBRARY_PATH, or use srun --mpi=pmi2", err)
	}
	size, err := c.Size()
	return c, Place{"pmix", c.Rank(), size}, err
}

var (
	mappedPMIx = regexp.MustCompile(`(?m) (/.*/libpmix\.so\.2[.\d]*)$`)
	parent     = regexp.MustCompile(`(?m)^PPid:\s*(\d+)`)
)

// pmixLibrary returns the libpmix to load. It prefers the one that the launcher has loaded,
// which is sure to be compatible and is seldom in the loader's path.
func pmixLibrary() string {
	pid := fmt.Sprint(os.Getppid())
	for range 8 { // Shells may stand between the launcher and this process.
		maps, _ := os.ReadFile("/proc/" + pid + "/maps")
		if m := mappedPMIx.FindSubmatch(maps); m != nil && exists(string(m[1])) {
			return string(m[1])
		}
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		m := parent.FindSubmatch(status)
		if m == nil {
			break
		}
		pid = string(m[1])
	}
	return "libpmix.so.2"
}

// exists reports whether this process sees the file. In a container it may not see the launcher's.
func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
