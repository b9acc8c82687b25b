package main

import (
	"github.com/spf13/cobra"

	"github.com/yonder-rdma/yonder/cmd/yonder/internal/bench"
	"github.com/yonder-rdma/yonder/internal/measure"
)

// echoCommand is the process that `bench --near-cores` starts.
func echoCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "echo",
		Short:  "Bounce a cache line on the last CPU, for the bench that started this process",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, last, err := measure.TwoCPUs()
			if err != nil {
				return work(err)
			}
			if err := measure.Pin(last); err != nil {
				return work(err)
			}
			return work(bench.Echo())
		},
	}
}
