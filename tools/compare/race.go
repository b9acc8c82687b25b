package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/yonder-rdma/yonder/internal/bench"
)

// A row is one workload on one transport, and every round's results by contender.
type row struct {
	bench.Workload
	transport string
	goal      goal
	// encryptedGoal is 0 unless the row is measured encrypted too.
	encryptedGoal float64
	rivals        []rival
	results       map[string][]result
}

func (p plan) rows() (rows []row) {
	for _, transport := range transportNames {
		way, goals := transport, goals[transport]
		if providers[transport] != "" {
			goals = fabricGoals
		}
		if p.link == "veth" {
			way = "veth"
		}
		running := slices.DeleteFunc(slices.Clone(rivals), func(r rival) bool { return !p.only.has(r.name) || !slices.Contains(r.over, way) })
		for i, w := range bench.Standard {
			if p.transports.has(transport) && p.workloads.has(w.Name) && (transport == "tcp" || p.link == "lo") {
				r := row{Workload: w, transport: transport, goal: goals[i], rivals: running, results: map[string][]result{}}
				if transport == "tcp" {
					r.encryptedGoal = encryptedGoals[i]
				}
				rows = append(rows, r)
			}
		}
	}
	return rows
}

// race has the contenders take turns, each round beginning with another, since the machine's speed drifts.
func (p plan) race(s script) ([]row, error) {
	rows := p.rows()
	if rows == nil {
		return nil, errors.New("the flags leave nothing to measure")
	}
	for round := range p.rounds {
		for _, r := range rows {
			fmt.Fprintf(os.Stderr, "round %d of %d: %s %s:", round+1, p.rounds, r.transport, r.Name)
			names := []string{"yonder"}
			for _, other := range r.others() {
				names = append(names, other.name)
			}
			for i := range names {
				name := names[(i+round)%len(names)]
				res, err := r.measure(s, name)
				if err != nil && (name == "yonder" || name == encrypted || name == "limit") {
					return nil, err
				} else if err != nil {
					fmt.Fprintf(os.Stderr, " %s failed: %v", name, err)
					res.Median = math.NaN()
				}
				r.results[name] = append(r.results[name], res)
				fmt.Fprintf(os.Stderr, " %s %s", name, summarise([]result{res}))
			}
			fmt.Fprintln(os.Stderr)
		}
	}
	return rows, nil
}

// others returns encrypted Yonder and the limit, if the row has them, and the rivals.
func (r row) others() (others []rival) {
	if r.encryptedGoal != 0 {
		others = append(others, rival{name: encrypted, title: "encrypted"})
	}
	if r.goal.limit != 0 {
		others = append(others, rival{name: "limit", title: "limit"})
	}
	return append(others, r.rivals...)
}

func (r row) measure(s script, name string) (result, error) {
	switch provider := providers[r.transport]; {
	case name == "yonder" && provider != "":
		return s.playOn(provider, "initiator", "fabric", r.Name)
	case name == "yonder":
		return s.play("initiator", r.transport, r.Name)
	case name == encrypted:
		return s.play("initiator", encrypted, r.Name)
	}
	return s.measure(name, r.transport, r.Name)
}

// summarise returns the median of the rounds in which the cores were near, or of all if there was none.
func summarise(rounds []result) result {
	summary := result{Median: math.NaN(), Cores: "near"}
	rounds = slices.DeleteFunc(slices.Clone(rounds), func(r result) bool { return math.IsNaN(r.Median) })
	if near := slices.DeleteFunc(slices.Clone(rounds), func(r result) bool { return r.Cores != "near" }); len(near) > 0 {
		rounds = near
	} else {
		summary.Cores = "far"
	}
	var values []float64
	for _, r := range rounds {
		values = append(values, r.Median)
	}
	if values != nil {
		summary.Median = bench.Median(values)
	}
	return summary
}

// over returns Yonder's speed over a contender's, which is NaN if that has no
// result. It is taken within each round, so that slow drift cancels out.
func (r row) over(name string) float64 {
	var ratios []result
	for round, theirs := range r.results[name] {
		mine := r.results["yonder"][round]
		ratio := result{mine.Median / theirs.Median, "far"}
		if r.Unit() == "ns" {
			ratio.Median = 1 / ratio.Median
		}
		if mine.Cores == "near" && theirs.Cores == "near" {
			ratio.Cores = "near"
		}
		ratios = append(ratios, ratio)
	}
	return summarise(ratios).Median
}

// best returns the fastest rival, or one with no name if none has a result.
func (r row) best() (best rival) {
	least := math.Inf(1)
	for _, rival := range r.rivals {
		if ratio := r.over(rival.name); ratio < least {
			best, least = rival, ratio
		}
	}
	return best
}
