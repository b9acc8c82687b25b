package monitor

import (
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder"
)

func TestAPeersTextStaysWithinItsLabel(t *testing.T) {
	var out strings.Builder
	writeMetrics(&out, yonder.Stats{Fallbacks: []yonder.Fallback{{Refusal: yonder.Refusal{Path: "a\"} 1\nb\\"}, Count: 2}}})
	if want := "\n" + `yonder_fallbacks_total{path="a\"} 1\nb\\",id=""} 2` + "\n"; !strings.Contains(out.String(), want) {
		t.Errorf("%q is not in:\n%s", want, &out)
	}
}
