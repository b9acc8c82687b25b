package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/measure"
)

// String puts a dagger after a figure that was taken while the two CPUs did not share a cache.
func (r result) String() string {
	switch {
	case math.IsNaN(r.Median):
		return "-"
	case r.Cores != "near":
		return measure.Digits(r.Median) + "†"
	}
	return measure.Digits(r.Median)
}

func verdict(ratio, goal float64) string {
	switch {
	case math.IsNaN(ratio):
		return "-"
	case ratio < goal:
		return fmt.Sprintf("%.2f (missed %g)", math.Floor(ratio*100)/100, goal)
	}
	return fmt.Sprintf("%.2f (%g)", math.Floor(ratio*100)/100, goal)
}

// printTables prints one table for each transport, as Markdown that also reads in a terminal.
func printTables(out io.Writer, rows []row) {
	for len(rows) > 0 {
		header := []string{rows[0].transport, "Yonder"}
		for _, rival := range rows[0].others() {
			header = append(header, rival.title)
		}
		limited := rows[0].goal.limit != 0
		header = append(header, "over best (goal)")
		if limited {
			header = append(header, "over limit (goal)")
		}
		if rows[0].goal.encrypted != 0 {
			header = append(header, "encrypted over clear (goal)")
		}
		table := [][]string{header}
		for ; len(rows) > 0 && rows[0].transport == header[0]; rows = rows[1:] {
			r := rows[0]
			cells := []string{r.name + ", " + r.unit, summarise(r.results[ours]).String()}
			for _, rival := range r.others() {
				cells = append(cells, summarise(r.results[rival.name]).String())
			}
			cells = append(cells, verdict(r.over(r.best().name), r.goal.rival))
			if limited {
				cells = append(cells, verdict(r.over(limit), r.goal.limit))
			}
			if r.goal.encrypted != 0 {
				cells = append(cells, verdict(1/r.over(encrypted), r.goal.encrypted))
			}
			table = append(table, cells)
		}
		printTable(out, table)
	}
}

func printTable(out io.Writer, table [][]string) {
	widths := make([]int, len(table[0]))
	rule := make([]string, len(table[0]))
	for i := range widths {
		for _, cells := range table {
			widths[i] = max(widths[i], len([]rune(cells[i])), 3)
		}
		rule[i] = strings.Repeat("-", widths[i])
	}
	fmt.Fprintln(out)
	for _, cells := range slices.Insert(table, 1, rule) {
		for i, cell := range cells {
			fmt.Fprintf(out, "| %-*s ", widths[i], cell)
		}
		fmt.Fprintln(out, "|")
	}
}
