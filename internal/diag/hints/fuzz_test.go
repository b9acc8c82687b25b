package hints

import (
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/malformed"
)

// What a report prints can be given back.
func FuzzParse(f *testing.F) {
	for _, texts := range spellings {
		for _, text := range texts {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		hints, err := Parse(text)
		malformed.Refused(t, err)
		if hints = hints.only(func(h hint) bool { return !h.byName() }); len(hints) == 0 {
			return
		}
		if again := parse(t, hints.String()); again.request(0) != hints.request(0) {
			t.Errorf("%v came back as %v", hints, again)
		}
	})
}
