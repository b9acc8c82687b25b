package measure

import "testing"

func TestDigitsNeverEndInAPoint(t *testing.T) {
	for x, want := range map[float64]string{0.5: "0.500", 30: "30.0", 99.94: "99.9", 99.96: "100", 1234.5678: "1235"} {
		if got := Digits(x); got != want {
			t.Errorf("Digits(%v) = %q, want %q", x, got, want)
		}
	}
}
