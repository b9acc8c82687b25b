package filecopy

import (
	"fmt"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"

	"github.com/yonder-rdma/yonder/internal/test/golden"
)

func TestACopyKeepsItsProtocol(t *testing.T) {
	golden.JSON[request](t, `{"step":"put","name":"YQ==","base":"Yg==","size":1,"mode":420,"at":2,"off":3,"n":4,"sum":4294967295}`)
	golden.JSON[reply](t, `{"staging":"yonder-aeaacaqdaqcqmbyibefawdanbyhyq53gkvcdgiqrucszpgy",`+
		`"name":"YQ==","size":1,"mode":420,"sum":4294967295,"durable":true}`)
	assert.Equal(t, "the steps and slots", fmt.Sprintln(method.Name, stepGet, stepPut, stepFill, stepPass, stepFinish, slots, chunk), "cp get put fill pass finish 4 4194304\n")
	sum := checksum{size: 9}
	sum.add([]byte("123456789"), 0)
	assert.Equal(t, "the CRC-32C", sum.sum, 0xe3069283)
}
