package main

import (
	"bytes"
	"fmt"
	"math"
	"slices"
)

// chart draws each workload's speeds as bars, scaled to the fastest. It leaves out libfabric's providers.
func chart(rows []row) []byte {
	const panel, labels, longest, bar, pitch, top = 450, 90, 215, 13, 68, 36
	var body bytes.Buffer
	left, y, height := -panel, 0, 0
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return providers[r.transport] != "" })
	for i, r := range rows {
		if i == 0 || r.transport != rows[i-1].transport {
			left, y = left+panel, top
			fmt.Fprintf(&body, `<text x="%d" y="22" font-size="14" font-weight="bold">%s: longer is faster</text>`+"\n", left+labels, r.transport)
		}
		type contender struct{ name, title, colour string }
		contenders := []contender{{"yonder", "Yonder", "#1565c0"}, {r.best().name, r.best().title, "#ef8a17"}, {"limit", "hand-written C", "#b0b7bd"}}
		if r.encryptedGoal != 0 {
			contenders = slices.Insert(contenders, 1, contender{encrypted, "Yonder, encrypted", "#7fb0e8"})
		}
		fastest := 1.0
		for _, c := range contenders {
			if speed := 1 / r.over(c.name); speed > fastest {
				fastest = speed
			}
		}
		fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", left+labels-8, y+2*bar-1, r.Name)
		for j, c := range contenders {
			if width := longest / r.over(c.name) / fastest; !math.IsNaN(width) {
				at := y + j*(bar+1)
				fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/><text x="%.1f" y="%d" font-size="11">%s, %v %s</text>`+"\n",
					left+labels, at, width, bar, c.colour, float64(left+labels+4)+width, at+bar-3, c.title, summarise(r.results[c.name]), r.Unit())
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
