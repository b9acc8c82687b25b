package main

import (
	"bytes"
	"fmt"
	"math"
	"slices"
)

// chart draws each workload's speeds as bars, scaled to the fastest. It leaves out libfabric's providers.
func chart(rows []row) []byte {
	// All lengths are in pixels.
	const (
		panel   = 450 // the width of one transport's panel
		labels  = 90  // the width of the workloads' names
		longest = 215 // the length of the longest bar
		bar     = 13  // the height of a bar
		pitch   = 68  // the height of a workload's group of bars
		top     = 36
	)
	var body bytes.Buffer
	var y, height int
	left := -panel
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return providers[r.transport] != "" })
	for i, r := range rows {
		if i == 0 || r.transport != rows[i-1].transport {
			left += panel
			y = top
			fmt.Fprintf(&body, `<text x="%d" y="22" font-size="14" font-weight="bold">%s: longer is faster</text>`+"\n", left+labels, r.transport)
		}
		type contender struct{ name, title, colour string }
		contenders := []contender{{ours, "Yonder", "#1565c0"}, {r.best().name, r.best().title, "#ef8a17"}, {limit, "hand-written C", "#b0b7bd"}}
		if r.goal.encrypted != 0 {
			contenders = slices.Insert(contenders, 1, contender{encrypted, "Yonder, encrypted", "#7fb0e8"})
		}
		fastest := 1.0
		for _, c := range contenders {
			if speed := 1 / r.over(c.name); speed > fastest {
				fastest = speed
			}
		}
		fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", left+labels-8, y+2*bar-1, r.name)
		for j, c := range contenders {
			if width := longest / r.over(c.name) / fastest; !math.IsNaN(width) {
				at := y + j*(bar+1)
				fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/><text x="%.1f" y="%d" font-size="11">%s, %v %s</text>`+"\n",
					left+labels, at, width, bar, c.colour, float64(left+labels+4)+width, at+bar-3, c.title, summarise(r.results[c.name]), r.unit)
			}
		}
		y += pitch
		height = max(height, y)
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, left+panel+20, height, &body)
}
