package rma

import (
	"testing"

	"github.com/yonder-rdma/yonder/internal/diag"
)

func TestEachImpairmentIsReportedOnce(t *testing.T) {
	var impairments Impairments
	down := diag.Finding{ID: "port-down"}
	if !impairments.Note("rail 0", down) || !impairments.Note("rail 1", down) {
		t.Error("an impairment has hidden another")
	}
	impairments.Clear("rail 0")
	if impairments.Note("rail 0", down) || impairments.Note("rail 1", down) {
		t.Error("one that comes and goes is reported each time")
	}
}
