package stats

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/test/malformed"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// However often a peer reports with other ids, the registry stays small and fit to print.
func FuzzReport(f *testing.F) {
	f.Add([]byte(`{"tallies":[{"rung":"direct","class":"read","ops":1},{"rung":"\n","class":"read"}],"fallbacks":[{"path":"\u001b","id":"a","count":1}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var r wire.Report
		if json.Unmarshal(text, &r) != nil {
			return
		}
		var l Registry
		s := l.NewCounters("tcp")
		for round := range maxFallbacks + 2 {
			s.AddPeerReport(&r)
			if len(r.Fallbacks) > 0 {
				r.Fallbacks, r.Fallbacks[0].ID = r.Fallbacks[:1], diag.CauseID(fmt.Sprint(round))
			}
		}
		traffic, fallbacks := l.Totals()
		if len(traffic) > len(rungs)*len(classes) || len(fallbacks) > maxFallbacks+1 || s.Report() != nil {
			t.Errorf("it keeps %d ways and %d fallbacks, or passes them on", len(traffic), len(fallbacks))
		}
		malformed.Printable(t, fmt.Sprint(traffic))
		for _, f := range fallbacks {
			malformed.Printable(t, f.Path+f.Error())
		}
	})
}
