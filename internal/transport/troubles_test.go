package transport

import (
	"testing"

	"github.com/yonder-rdma/yonder/internal/diag"
)

func TestEachTroubleIsNewsOnceThoughTheyComeTogether(t *testing.T) {
	var troubles Troubles
	down := diag.Finding{ID: "port-down"}
	if !troubles.Note("rail 0", down) || !troubles.Note("rail 1", down) {
		t.Error("a trouble has hidden another")
	}
	troubles.Clear("rail 0")
	if troubles.Note("rail 0", down) || troubles.Note("rail 1", down) {
		t.Error("one that comes and goes is reported each time")
	}
}
