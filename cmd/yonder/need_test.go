package main

import (
	"testing"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/test/long"
	"github.com/yonder-rdma/yonder/internal/test/testenv"
)

// The scripts hold for libfabric 1.17 and 2.6, and $LD_LIBRARY_PATH chooses between them.
func TestScriptsOnLibfabric(t *testing.T) {
	long.Only(t)
	_, err := ofi.Load()
	testenv.Need(t, "libfabric", err)
	runScripts(t, "testdata/libfabric", "absent")
}
