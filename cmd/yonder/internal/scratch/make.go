package scratch

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/gpu"
)

// Make returns a region of zeros with all rights. A file is made in dir, or in the temporary folder if dir is empty.
func Make(n *yonder.Node, kind Kind, dir string, size int64) (*yonder.Region, error) {
	const all = yonder.Read | yonder.Write | yonder.Atomic
	switch kind {
	case Alloc:
		return n.Alloc(size, all)
	case NICAtomics:
		return n.Alloc(size, all, yonder.NICAtomics())
	case Register:
		return n.Register(make([]byte, max(size, 8))[:size], all)
	case GPU:
		return gpu.Alloc(n, 0, size, all&^yonder.Atomic)
	case File:
		return makeFile(n, dir, size, all)
	}
	return nil, fmt.Errorf("there is no memory of the kind %q", kind)
}

func temporaryPath(dir string) string {
	if dir = cmp.Or(dir, os.Getenv("TMPDIR")); dir == "" {
		dir = os.TempDir()
		if _, err := os.Stat(dir); err != nil { // as in a container that holds nothing but the program
			dir = "."
		}
	}
	return filepath.Join(dir, "yonder-scratch-"+rand.Text())
}

func makeFile(n *yonder.Node, dir string, size int64, a yonder.Access) (*yonder.Region, error) {
	// The file is made in a private folder, because anyone who opened it while it has a name could read all that it later holds.
	private := temporaryPath(dir)
	var r *yonder.Region
	err := os.Mkdir(private, 0o700)
	if err == nil {
		defer os.RemoveAll(private)
		r, err = n.CreateFile(filepath.Join(private, "file"), size, a)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; $TMPDIR or --scratch-dir chooses the folder", err)
	}
	return r, nil
}
