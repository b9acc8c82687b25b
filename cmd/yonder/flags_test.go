package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// matches reports whether err contains want, or is nil as an empty want asks.
func matches(err error, want string) bool {
	if err == nil {
		return want == ""
	}
	return want != "" && strings.Contains(err.Error(), want)
}

func TestParseSize(t *testing.T) {
	for _, c := range []struct {
		text string
		want int64
		err  string
	}{
		{text: "0"},
		{text: "4096", want: 4096},
		{text: "010", want: 10},
		{text: "12B", want: 12},
		{text: "64k", want: 64 << 10},
		{text: "64KiB", want: 64 << 10},
		{text: "64Mi", want: 64 << 20},
		{text: "10MB", want: 10_000_000},
		{text: "1.5GiB", want: 3 << 29},
		{text: "2T", want: 2 << 40},
		{text: " 4 KiB\r\n", want: 4096},
		{text: "4\u00a0KiB", want: 4096},
		{text: "4\u202fkB", want: 4000},
		{text: `"4K"`, want: 4096},
		{text: "“4K”", want: 4096},
		{text: "\ufeff4K\u200b", want: 4096},
		{text: "", err: "not a size"},
		{text: "K", err: "not a size"},
		{text: "-1", err: "not a size"},
		{text: "1e3", err: "not a size"},
		{text: "0x10", err: "not a size"},
		{text: "1,5G", err: "not a size"},
		{text: "1 024", err: "not a size"},
		{text: "4K\n8K", err: "not a size"},
		{text: "４K", err: "not a size"},
		{text: "1.5", err: "not a whole number"},
		{text: "8192T", err: "too large"},
		{text: strings.Repeat("9", 400), err: "too large"},
	} {
		if got, err := parseSize(c.text); got != c.want || !matches(err, c.err) {
			t.Errorf("parseSize(%q) = %d, %v; want %d, %q", c.text, got, err, c.want, c.err)
		}
	}
}

func TestParseSweep(t *testing.T) {
	for _, c := range []struct {
		items []string
		want  []int
		err   string
	}{
		{},
		{items: []string{"8"}, want: []int{8}},
		{items: []string{"64", "1"}, want: []int{64, 1}},
		{items: []string{"8..8"}, want: []int{8}},
		{items: []string{"8..64"}, want: []int{8, 16, 32, 64}},
		{items: []string{"3..20", "1K"}, want: []int{3, 6, 12, 1024}},
		{items: []string{"0.5K..1.5K"}, want: []int{512, 1024}},
		{items: []string{" 1 KiB .. 2 KiB ", " 8\r"}, want: []int{1024, 2048, 8}},
		{items: []string{"‘1..2’"}, want: []int{1, 2}},
		{items: []string{"0"}, err: "1 or more"},
		{items: []string{"0..8"}, err: "1 or more"},
		{items: []string{"64..8"}, err: "must rise"},
		{items: []string{"8.."}, err: "not a size"},
		{items: []string{"..8"}, err: "not a size"},
		{items: []string{"1..2..4"}, err: "not a size"},
		{items: []string{"8-64"}, err: "not a size"},
		{items: []string{"8", ""}, err: "not a size"},
	} {
		if got, err := parseSweep(c.items); !slices.Equal(got, c.want) || !matches(err, c.err) {
			t.Errorf("parseSweep(%q) = %v, %v; want %v, %q", c.items, got, err, c.want, c.err)
		}
	}
}

func TestWords(t *testing.T) {
	both := []string{"shm", "tcp"}
	for _, c := range []struct{ lists, want []string }{
		{nil, nil},
		{[]string{"", " ,;\n"}, nil},
		{[]string{"shm,tcp"}, both},
		{[]string{"shm", "tcp"}, both},
		{[]string{"SHM; Tcp,"}, both},
		{[]string{"shm\r\ntcp\r\n"}, both},
		{[]string{`"shm", 'tcp'`}, both},
		{[]string{"“shm”\u00a0«tcp»"}, both},
		{[]string{"\ufeffshm,\u200btcp"}, both},
		{[]string{"put8-rate"}, []string{"put8-rate"}},
	} {
		// Callers take nil to mean that nothing was given.
		if got := sanitize.List(c.lists...); !slices.Equal(got, c.want) || (got == nil) != (c.want == nil) {
			t.Errorf("sanitize.List(%q) = %#v, want %#v", c.lists, got, c.want)
		}
	}
}
