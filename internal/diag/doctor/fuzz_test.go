package doctor

import (
	"bytes"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
	"github.com/yonder-rdma/yonder/internal/diag/paste"
	"github.com/yonder-rdma/yonder/internal/test/malformed"
)

func FuzzPaste(f *testing.F) {
	for _, text := range cases(f) {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		known := facts.New()
		if malformed.Refused(t, paste.Read(known, bytes.NewReader(text))) {
			return
		}
		for _, found := range Diagnose(known) {
			if found.ID == "" || found.Summary == "" || found.Evidence == "" || found.Fix == "" {
				t.Errorf("%+v is incomplete", found)
			}
			for _, line := range append(strings.Split(found.Evidence, "\n"), found.Summary, found.Fix, found.Next) {
				malformed.Printable(t, line)
			}
		}
	})
}
