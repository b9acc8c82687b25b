package doctor

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/doctor/paste"
	"github.com/yonder-rdma/yonder/internal/nonsense"
)

func FuzzPaste(f *testing.F) {
	names, _ := filepath.Glob("testdata/cases/*.txt")
	for _, name := range names {
		text, _ := os.ReadFile(name)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		known := paste.New()
		if nonsense.Refused(t, paste.Read(known, bytes.NewReader(text))) {
			return
		}
		for _, found := range Diagnose(known) {
			if found.ID == "" || found.Summary == "" || found.Evidence == "" || found.Fix == "" {
				t.Errorf("%+v is incomplete", found)
			}
			for _, line := range append(strings.Split(found.Evidence, "\n"), found.Summary, found.Fix, found.Next) {
				nonsense.Printable(t, line)
			}
		}
	})
}
