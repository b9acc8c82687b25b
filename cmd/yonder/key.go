package main

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/yonder-rdma/yonder/internal/control/key"
)

func keyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "key [FILE]",
		Short:   "Make a key",
		Long:    "Key prints a new random key, or writes it to a new file that only you can read.",
		Example: "  export YONDER_KEY=$(yonder key)\n  yonder key /etc/yonder/keys/second",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			if len(args) == 0 || args[0] == "-" {
				_, err := fmt.Fprintln(c.OutOrStdout(), key.New())
				return work(err)
			}
			err := key.Create(args[0])
			if errors.Is(err, fs.ErrExist) {
				err = errors.New("the file already exists, and a key is never replaced")
			}
			if err != nil {
				return work(fmt.Errorf("make a key in %q: %w", args[0], err))
			}
			return nil
		},
	}
}
