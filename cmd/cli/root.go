// Package cli is the postroad command line. A program that registers plug-ins and then calls Main is a complete
// postroad binary.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/audit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/bench"
	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/doctor"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/operate"
	"github.com/postroad-mq/postroad/cmd/cli/internal/receive"
	"github.com/postroad-mq/postroad/cmd/cli/internal/send"
	"github.com/postroad-mq/postroad/cmd/cli/internal/serve"
	"github.com/postroad-mq/postroad/cmd/cli/internal/service"
	"github.com/postroad-mq/postroad/cmd/cli/internal/setup"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/version"
)

// Main runs the command in os.Args and exits the process with its status.
func Main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // The first signal asks for a clean end; a second one kills.
	tty := &terminal.Terminal{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	os.Exit(service.Host(ctx, tty, os.Args[1:], execute))
}

func newRoot(tty *terminal.Terminal) *cobra.Command {
	root := command.Noun("postroad", "Postroad moves messages and files between sites, once and in order")
	root.Version = version.String()
	root.SetVersionTemplate("postroad {{.Version}}\n")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentFlags().BoolVar(&tty.JSON, "json", false, "print results as JSON")
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Set up and run:",
		serve.DemoCommand(tty), serve.UpCommand(tty), serve.RunCommand(tty), service.Command(tty),
		setup.InitCommand(tty), setup.ConfigCommand(tty), setup.CertCommand(tty), setup.UserCommand(tty),
		versionCommand(tty),
	)
	section("Send and receive:",
		send.PutCommand(tty),
		receive.GetCommand(tty),
		receive.RequestCommand(tty),
		send.PubCommand(tty),
		receive.SubCommand(tty),
	)
	section("Operate:",
		operate.StatusCommand(tty),
		operate.LogsCommand(tty),
		doctor.Command(tty),
		operate.QueueCommand(tty),
		operate.TopicCommand(tty),
		operate.ConsumerCommand(tty),
		operate.ChannelCommand(tty),
		operate.TransferCommand(tty),
		operate.RouteCommand(tty),
		operate.ClusterCommand(tty),
		operate.ReplicaCommand(tty),
		operate.PreparedCommand(tty),
		operate.TraceCommand(tty),
		bench.Command(tty),
		operate.FindCommand(tty),
		operate.ReloadCommand(tty),
		operate.BackupCommand(tty),
		operate.RestoreCommand(tty),
		operate.RenameCommand(tty),
	)
	section("Prove it:", audit.Command(tty), audit.TrackCommand(tty), audit.ExpectCommand(tty))
	return root
}

func execute(ctx context.Context, tty *terminal.Terminal, args []string) int {
	return report(tty, run(ctx, tty, args))
}

func run(ctx context.Context, tty *terminal.Terminal, args []string) error {
	ctx = command.WithInvocation(ctx, command.Invocation{
		Terminal: tty, Repeat: func(ctx context.Context, tty *terminal.Terminal) error { return run(ctx, tty, args) },
	})
	root := newRoot(tty)
	root.SetArgs(args)
	root.SetOut(tty.Stdout)
	root.SetErr(tty.Stderr)
	started := false
	markStart(root, &started)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !started {
		err = exit.Usagef("%v; see `%s --help`", err, cmd.CommandPath())
	}
	return err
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

func versionCommand(tty *terminal.Terminal) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  command.ArgCount(0, 0),
		RunE: func(*cobra.Command, []string) error {
			build := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{version.String(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return terminal.PrintResult(tty, build, "postroad %s (%s, %s)", build.Version, build.Go, build.Platform)
		},
	}
}

// report prints err and returns the exit code for it.
func report(tty *terminal.Terminal, err error) int {
	if err == nil {
		return exit.Done
	}
	if bad, ok := errors.AsType[*config.Error](err); ok {
		// No prefix, so that editors can follow FILE:LINE:COLUMN.
		for line := range strings.SplitSeq(bad.Error(), "\n") {
			fmt.Fprintln(tty.Stderr, terminal.Escape(line))
		}
		return exit.Usage
	}
	code := exit.Code(err)
	if code == exit.Failed && errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	tty.Notef("postroad: %v", err)
	return code
}
