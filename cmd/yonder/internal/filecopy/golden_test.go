package filecopy

import (
	"fmt"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/golden"
)

func TestACopyKeepsItsProtocol(t *testing.T) {
	golden.JSON[request](t, `{"step":"put","name":"YQ==","base":"Yg==","size":1,"mode":420,"at":2,"off":3,"n":4,"sum":4294967295}`)
	golden.JSON[reply](t, `{"error":"why","staging":"yonder-aeaacaqdaqcqmbyibefawdanbyhyq53gkvcdgiqrucszpgy",`+
		`"name":"YQ==","size":1,"mode":420,"sum":4294967295,"durable":true}`)
	if got := fmt.Sprintln(prefix+stepGet, stepPut, stepFill, stepPass, stepFinish, slots, chunk); got != "cp get put fill pass finish 4 4194304\n" {
		t.Errorf("the steps and the staging region are %s", got)
	}
	sum := checksum{size: 9}
	sum.add([]byte("123456789"), 0)
	if got, _ := sum.result(); got != 0xe3069283 {
		t.Errorf("the checksum is %#x, and not CRC-32C", got)
	}
}
