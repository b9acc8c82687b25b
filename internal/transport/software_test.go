package transport

import (
	"bytes"
	"context"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
)

// A pipeMeeting swaps with another in this process. With apart, each takes the other for another host.
type pipeMeeting struct {
	Negotiation
	in, out          chan []byte
	plaintext, apart bool
}

func (m pipeMeeting) Plaintext() bool { return m.plaintext }

func (m pipeMeeting) Swap(_ context.Context, mine []byte) ([]byte, error) {
	if m.apart {
		mine = bytes.ReplaceAll(mine, []byte(host.This.Kernel()), []byte("another kernel"))
	}
	m.out <- mine
	return <-m.in, nil
}

func TestSoftwareIsUsedOnlyIfBothEndsHaveNamedIt(t *testing.T) {
	type end struct {
		Software
		listed string
	}
	var (
		unnamed  = end{Software{What: "rxe0"}, ""}
		named    = end{Software{What: "rxe0", Named: true}, ""}
		only     = end{Software{What: "rxe0"}, "shm verbs"}
		withTCP  = end{Software{What: "rxe0"}, "verbs tcp"}
		hardware = end{}
	)
	for name, c := range map[string]struct {
		a, b                       end
		plaintext, together, wants bool
	}{
		"by default":                  {a: unnamed, b: unnamed},
		"by default on one host":      {a: unnamed, b: unnamed, together: true},
		"named at one end":            {a: named, b: unnamed},
		"named beside an adapter":     {a: named, b: hardware},
		"listed with tcp":             {a: named, b: withTCP},
		"listed with tcp on one host": {a: named, b: withTCP, together: true, wants: true},
		"listed without tcp":          {a: named, b: only, wants: true},
		"with Plaintext":              {a: unnamed, b: unnamed, plaintext: true, wants: true},
		"only adapters":               {a: hardware, b: hardware, wants: true},
	} {
		there, back, refusals := make(chan []byte, 1), make(chan []byte, 1), make(chan *diag.Finding)
		ask := func(e end, in, out chan []byte) {
			m := pipeMeeting{in: in, out: out, plaintext: c.plaintext, apart: !c.together}
			refusal, err := (&Node{Listed: strings.Fields(e.listed)}).AllowSoftware(t.Context(), m, "verbs", e.Software)
			if err != nil {
				t.Error(err)
			}
			refusals <- refusal
		}
		go ask(c.a, back, there)
		go ask(c.b, there, back)
		for range 2 {
			if refusal := <-refusals; (refusal == nil) != c.wants || refusal != nil && !strings.HasPrefix(refusal.Evidence, "rxe0 would") {
				t.Errorf("%s: got %v", name, refusal)
			}
		}
	}
}
