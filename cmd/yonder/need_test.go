package main

import (
	"os"
	"testing"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// The scripts hold for libfabric 1.17 and 2.6, and $LD_LIBRARY_PATH chooses between them.
func TestScriptsOnLibfabric(t *testing.T) {
	long.Only(t)
	if _, err := ofi.Load(); err != nil && os.Getenv("CI") == "" {
		t.Skip("it needs libfabric:", err)
	}
	runScripts(t, "testdata/libfabric", "absent")
}
