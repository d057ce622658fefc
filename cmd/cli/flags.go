package cli

import (
	"cmp"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/names"
)

// networkFlag adds -c to cmd, and returns a function that loads the file it names.
func networkFlag(cmd *cobra.Command) func() (*config.Network, error) {
	path := cmd.Flags().StringP("config", "c", cmp.Or(os.Getenv("POSTROAD_CONFIG"), "network.yaml"),
		"the network `FILE` (or POSTROAD_CONFIG)")
	return func() (*config.Network, error) { return config.Load(*path) }
}

// durationFlag adds a flag that reads a length of time as the network file does, so that 2d works.
func durationFlag(cmd *cobra.Command, d *time.Duration, name, usage string) {
	cmd.Flags().Var((*duration)(d), name, usage)
}

type duration time.Duration

func (d *duration) Type() string { return "D" }

func (d *duration) String() string {
	if *d == 0 {
		return "0"
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	parsed, err := names.ParseDuration(text)
	*d = duration(parsed)
	return err
}

// exclusive refuses a command line that has more than one of the named flags.
func exclusive(cmd *cobra.Command, flags ...string) error {
	var first string
	for _, flag := range flags {
		if !cmd.Flags().Changed(flag) {
			continue
		}
		if first != "" {
			return usagef("--%s and --%s do not go together; leave one out", first, flag)
		}
		first = flag
	}
	return nil
}
