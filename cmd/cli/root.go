// Package cli is the postroad command line. A program that registers plug-ins and then calls Main is a complete
// postroad binary.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/version"
)

// Main runs the command in os.Args and exits the process with its status.
func Main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // The first signal asks for a clean end; a second one kills.
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	os.Exit(a.execute(ctx, os.Args[1:]))
}

// app is what every command shares. Results go to stdout; errors, hints and progress go to stderr.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	json           bool
}

func (a *app) root() *cobra.Command {
	root := noun("postroad", "Postroad moves messages and files between sites, once and in order")
	root.Version = version.String()
	root.SetVersionTemplate("postroad {{.Version}}\n")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print results as JSON")
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Set up and run:",
		a.demoCommand(), a.upCommand(), a.runCommand(),
		a.initCommand(), a.configCommand(), a.certCommand(), a.userCommand(),
		a.versionCommand(),
	)
	section("Send and receive:",
		a.putCommand(),
		a.getCommand(),
		a.requestCommand(),
		a.pubCommand(),
		a.subCommand(),
	)
	section("Operate:",
		a.statusCommand(),
		a.doctorCommand(),
		a.queueCommand(),
		a.topicCommand(),
		a.consumerCommand(),
		a.channelCommand(),
		a.transferCommand(),
		a.routeCommand(),
		a.clusterCommand(),
		a.preparedCommand(),
		a.traceCommand(),
		a.benchCommand(),
		a.findCommand(),
		a.reloadCommand(),
		a.backupCommand(),
		a.restoreCommand(),
	)
	return root
}

func (a *app) execute(ctx context.Context, args []string) int {
	root := a.root()
	root.SetArgs(args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	started := false
	markStart(root, &started)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !started {
		err = usagef("%v; see `%s --help`", err, cmd.CommandPath())
	}
	return a.report(err)
}

// markStart sets started when a command's own code begins. Any error before that is cobra's, and so one of usage.
func markStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		markStart(sub, started)
	}
}

// noun returns a command that only holds verbs. Alone it prints its help, and it refuses an unknown verb.
func noun(name, short string, verbs ...*cobra.Command) *cobra.Command {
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

// argCount accepts from least to most arguments (-1: any number), and otherwise shows how the command is written.
func argCount(least, most int) cobra.PositionalArgs {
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

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  argCount(0, 0),
		RunE: func(*cobra.Command, []string) error {
			build := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{version.String(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return printResult(a, build, "postroad %s (%s, %s)", build.Version, build.Go, build.Platform)
		},
	}
}
