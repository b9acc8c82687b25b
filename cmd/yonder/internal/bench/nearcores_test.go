package bench

import (
	"testing"
	"time"
)

func TestASampleCountsOnlyIfTheCoresStayNear(t *testing.T) {
	for _, c := range []struct {
		name     string
		patience time.Duration
		probes   string // n for near and f for far, in order
		samples  int
		near     bool
	}{
		{"near throughout", time.Hour, "nn", 1, true},
		{"far at first", time.Hour, "fnn", 1, true},
		{"moved during the sample", time.Hour, "nfnn", 2, true},
		{"far after the deadline", -time.Hour, "f", 1, false},
		{"moved after the deadline", -time.Hour, "nf", 1, false},
	} {
		probes, samples := 0, 0
		probe := func() bool {
			probes++
			return c.probes[probes-1] == 'n'
		}
		near, err := sampleWhileNear(probe, time.Now().Add(c.patience), func() error {
			samples++
			return nil
		})
		if err != nil || near != c.near || samples != c.samples || probes != len(c.probes) {
			t.Errorf("%s: near is %v after %d samples and %d probes, with the error %v", c.name, near, samples, probes, err)
		}
	}
}
