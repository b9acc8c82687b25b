package gpu

import (
	"errors"
	"testing"

	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sys/cufile"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestADamagedCuFileConfigIsReportedAsItIs(t *testing.T) {
	d := &cudaDevice{Device: Device{GPUDirect: true}}
	damaged := errors.New("cannot parse cufile.json")
	assert.OK(t, d.checkSettings(cufile.Config{Exists: true}, host.Backing{}))
	assert.ErrorSays(t, d.checkSettings(cufile.Config{Exists: true, Err: damaged}, host.Backing{}), "gds-config-broken", damaged.Error())
}
