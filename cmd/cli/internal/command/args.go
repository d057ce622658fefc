// Package command holds what commands are built from: checks of arguments, common flags, and the connection to a node.
package command

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/internal/names"
)

// Noun returns a command that only holds verbs. Alone it prints its help, and it refuses an unknown verb.
func Noun(name, short string, verbs ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			var known []string
			for _, verb := range cmd.Commands() {
				known = append(known, verb.Name())
			}
			if near := names.Nearest(args[0], known); near != "" {
				return fmt.Errorf("unknown command %q (did you mean %q?)", args[0], near)
			}
			return fmt.Errorf("unknown command %q", args[0])
		},
		RunE:                  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		DisableFlagsInUseLine: true,
	}
	cmd.AddCommand(verbs...)
	return cmd
}

// ArgCount accepts from least to most arguments (-1: any number), and otherwise shows how the command is written.
func ArgCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		usage := cmd.Parent().CommandPath() + " " + cmd.Use
		switch {
		case len(args) < least:
			return fmt.Errorf("an argument is missing from `%s`", usage)
		case most >= 0 && len(args) > most:
			return fmt.Errorf("unexpected argument %q for `%s`", args[most], usage)
		}
		return nil
	}
}

// placeholder returns the word of cmd's usage line that stands for its nth argument, from 0, without brackets.
func placeholder(cmd *cobra.Command, n int) string {
	if words := strings.Fields(cmd.Use)[1:]; n < len(words) {
		return strings.Trim(words[n], "[].")
	}
	return ""
}
