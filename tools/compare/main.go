// Compare measures Yonder beside UCX, libfabric, Open MPI, MPICH and hand-written
// C, in alternation, and prints the ratios. It installs the rivals on first use.
//
//	go run ./tools/compare                the eight workloads, on tcp, shm and libfabric's providers
//	go run ./tools/compare -link veth     on tcp, across a veth pair with a 1500-byte MTU
//	go run ./tools/compare -conditions    Yonder alone: idle, crowded, starved and far away
//	go run ./tools/compare -jobs          GUPS and a hash table on two ranks, beside the same on MPI
//	go run ./tools/compare -storage DIR   a disk beside fio, staging to a GPU, and scattered blocks
//
// docs/performance.md has the method.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
)

// A plan is what the flags ask for.
type plan struct {
	rounds                      int
	link, chart, storage        string
	transports, workloads, only list
	conditions, jobs            bool
}

// roles are the processes that this program starts as itself.
var roles = map[string]func(args []string) error{"initiator": initiator, "owner": serveAsOwner, "echo": echo, "condition": measureCondition, "rank": updateOneRank}

func main() {
	var err error
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		err = roles[os.Args[1]](os.Args[2:])
	} else {
		err = parse().run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func parse() (p plan) {
	flag.IntVar(&p.rounds, "rounds", 5, "how often each is measured; the result is the median")
	flag.StringVar(&p.link, "link", "lo", "lo, or veth for tcp between two namespaces")
	flag.Var(&p.transports, "transport", "only these of "+strings.Join(transportNames, ", "))
	flag.Var(&p.workloads, "workload", "only these workloads, or conditions")
	flag.Var(&p.only, "rival", "only these of "+strings.Join(rivalNames(), ", ")+"; limit always runs")
	flag.StringVar(&p.chart, "chart", "", "write a chart to this SVG `file`")
	flag.BoolVar(&p.conditions, "conditions", false, "measure the conditions instead")
	flag.StringVar(&p.storage, "storage", "", "measure disks and GPUs instead, with a file of 1 GiB in this `folder`")
	flag.BoolVar(&p.jobs, "jobs", false, "measure jobs instead")
	flag.Parse()
	if err := p.check(); err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(2)
	}
	return p
}

func (p plan) check() error {
	switch {
	case errCPUs != nil:
		return errCPUs
	case firstCPU == lastCPU:
		return errors.New("the comparison needs two CPUs")
	case flag.NArg() > 0:
		return fmt.Errorf("%q is not a flag", flag.Arg(0))
	case p.rounds < 1 || p.rounds > 1000:
		return errors.New("-rounds is from 1 to 1000")
	case p.link != "lo" && p.link != "veth":
		return errors.New("-link is lo or veth")
	case p.link == "veth" && p.conditions:
		return errors.New("the conditions are measured on lo")
	}
	workloads := workloadNames()
	if p.conditions {
		workloads = conditionNames()
	} else if p.jobs {
		workloads = jobWorkloads
	} else if p.storage != "" {
		workloads = []string{"disk", "staging", "scatter"}
	}
	return cmp.Or(p.transports.within("-transport", transportNames...), p.workloads.within("-workload", workloads...), p.only.within("-rival", append(rivalNames(), "none")...))
}

func (p plan) run() error {
	s, err := unpackScript(p.link)
	if err != nil {
		return err
	}
	defer s.remove()
	if p.conditions {
		return p.runConditions(s)
	} else if p.storage != "" {
		return p.runStorage()
	}
	if err := s.setUp(); err != nil {
		return err
	}
	if p.jobs {
		return p.runJobs(s)
	}
	rows, err := p.race(s)
	if err != nil {
		return err
	}
	printTables(os.Stdout, rows)
	if p.chart != "" {
		return os.WriteFile(p.chart, chart(rows), 0o644)
	}
	return nil
}

// check and must end a process that cannot make its measurement.
func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
