package scratch

import (
	"fmt"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/golden"
)

func TestALoanKeepsItsProtocol(t *testing.T) {
	const handle = `"yonder-aeaacaqdaqcqmbyibefawdanbyhyq53gkvcdgiqrucszpgy"`
	golden.JSON[request](t, `{"kind":"alloc","size":1,"release":`+handle+`,"echo":true,"run":{"a":2},"sync_ns":3}`)
	golden.JSON[reply](t, `{"error":"why","handle":`+handle+`,"digest":"aGk=","result":{"a":1},"sync_ns":2,"cpu_ns":3}`)
	if got := fmt.Sprint([]Kind{Alloc, Register, File, NICAtomics, GPU}); got != "[alloc register file nic-atomics gpu]" {
		t.Errorf("the kinds are %s", got)
	}
}
