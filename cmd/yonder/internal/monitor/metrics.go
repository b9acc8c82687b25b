package monitor

import (
	"fmt"
	"io"
	"strings"

	"github.com/yonder-rdma/yonder"
)

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// writeMetrics writes s in Prometheus's text format.
func writeMetrics(w io.Writer, s yonder.Stats) {
	var name string // of the family that is being written
	family := func(suffix, help string) {
		name = "yonder_" + suffix
		kind := "gauge"
		if strings.HasSuffix(name, "_total") {
			kind = "counter"
		}
		fmt.Fprintf(w, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
	}
	single := func(suffix, help string, value uint64) {
		family(suffix, help)
		fmt.Fprintln(w, name, value)
	}
	traffic := func(suffix, help string, value func(yonder.Traffic) uint64) {
		family(suffix, help)
		for i, side := range [][]yonder.Traffic{s.Issued, s.Served} {
			for _, t := range side {
				fmt.Fprintf(w, "%s{side=%q,transport=%q,rung=%q,class=%q} %d\n", name, []string{"issued", "served"}[i], t.Transport, t.Rung, t.Class, value(t))
			}
		}
	}
	single("peers", "Peers that are connected.", uint64(s.Peers))
	single("regions", "Regions and grants that are open.", uint64(s.Regions))
	single("unread_bytes", "Bytes of unread messages, as counted against their limit.", uint64(s.UnreadBytes))
	single("peers_connected_total", "Peers that have connected.", s.Connected)
	single("peers_lost_total", "Peers that were lost without closing their connection.", s.Lost)
	single("peers_rejected_total", "Incoming connections that did not become peers.", s.Rejected)
	traffic("operations_total", "Operations that have finished.", func(t yonder.Traffic) uint64 { return t.Operations })
	traffic("bytes_total", "Bytes of the operations that have succeeded.", func(t yonder.Traffic) uint64 { return t.Bytes })
	traffic("errors_total", "Operations that have failed.", func(t yonder.Traffic) uint64 { return t.Errors })
	family("fallbacks_total", "Times that a better path was refused.")
	for _, f := range s.Fallbacks {
		fmt.Fprintf(w, "%s{path=\"%s\",id=\"%s\"} %d\n", name, labelEscapes.Replace(f.Path), labelEscapes.Replace(f.ID), f.Count)
	}
}
