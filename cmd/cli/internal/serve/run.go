// Package serve holds the commands that run nodes in this process: run, up and demo.
package serve

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/service"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node"
)

// logFlags adds the logging options to cmd, and returns a function that makes the logger they describe.
func logFlags(tty *terminal.Terminal, cmd *cobra.Command) func() (*slog.Logger, error) {
	format := cmd.Flags().String("log-format", "text", "write logs as `FORMAT`: text or json")
	levelName := cmd.Flags().String("log-level", "info", "log from `LEVEL` up: debug, info, warn or error")
	return func() (*slog.Logger, error) {
		var level slog.Level
		if err := level.UnmarshalText([]byte(*levelName)); err != nil {
			return nil, exit.Usagef("--log-level %q does not exist; use debug, info, warn or error", *levelName)
		}
		options := &slog.HandlerOptions{Level: level}
		switch {
		case strings.EqualFold(*format, "json") || tty.JSON && !cmd.Flags().Changed("log-format"):
			return slog.New(slog.NewJSONHandler(tty.Stderr, options)), nil
		case strings.EqualFold(*format, "text"):
			return slog.New(slog.NewTextHandler(tty.Stderr, options)), nil
		}
		return nil, exit.Usagef("--log-format %q does not exist; use text or json", *format)
	}
}

// RunCommand returns `postroad run`.
func RunCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "run",
		Short:   "Run one node",
		Long:    "Run one node of the network file in this process. SIGHUP reloads the file; SIGTERM stops cleanly.",
		Example: "  postroad run -c network.yaml --node hq",
		Args:    command.ArgCount(0, 0),
	}
	load, newLogger := command.NetworkFlag(cmd), logFlags(tty, cmd)
	name := cmd.Flags().String("node", os.Getenv("POSTROAD_NODE"), "the node's `NAME` in the file (or POSTROAD_NODE)")
	replica := cmd.Flags().String("replica", os.Getenv("POSTROAD_REPLICA"), "which of the node's replicas this is, by `NAME` (or POSTROAD_REPLICA)")
	allowDirs := cmd.Flags().StringArray("allow-dir", nil, "let a pushed file name folders below `DIR` (repeatable)")
	allowExec := cmd.Flags().StringArray("allow-exec", nil, "let a pushed file name programs below `DIR` (repeatable)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		hangups := watchHangups()
		logger, err := newLogger()
		if err != nil {
			return err
		}
		network, err := load()
		if err != nil {
			return err
		}
		chosen, err := command.ChooseNode(plan.Open(network), *name)
		if err != nil {
			return err
		}
		if _, err := chosen.FindReplica(*replica); err != nil && (*replica != "" || len(chosen.Replicas) > 0) {
			return exit.With(exit.Usage, err)
		}
		n, err := node.Start(network, chosen.Name, node.Options{Logger: logger, Replica: *replica, AllowDirs: *allowDirs, AllowExec: *allowExec})
		if err != nil {
			return startError(err)
		}
		stopReloads, err := service.ServeReloads(logger, n.Reload)
		if err != nil {
			return errors.Join(err, n.Close())
		}
		serve(cmd.Context(), hangups, logger, n.Reload)
		stopReloads()
		return n.Close()
	}
	return cmd
}

// startError counts a missing or misplaced certificate, or a revision that the site no longer allows, as a mistake in the configuration.
func startError(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, pki.ErrWrongNode) || errors.Is(err, fault.Denied) {
		return exit.With(exit.Usage, err)
	}
	return err
}

// watchHangups is called before a node starts, as until then a SIGHUP would end the process.
func watchHangups() <-chan os.Signal {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	return hangups
}

// serve reloads at each SIGHUP, until ctx ends.
func serve(ctx context.Context, hangups <-chan os.Signal, logger *slog.Logger, reload func() error) {
	notifySystemd(logger, "READY=1")
	go paceCollector(ctx)
	for {
		select {
		case <-ctx.Done():
			notifySystemd(logger, "STOPPING=1")
			return
		case <-hangups:
			if err := reload(); err != nil {
				logger.Error("reload refused; going on as before", "error", err)
			}
		}
	}
}

// notifySystemd reports a state to the service manager, if there is one. See sd_notify(3).
func notifySystemd(logger *slog.Logger, state string) {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return
	}
	conn, err := net.Dial("unixgram", socket)
	if err == nil {
		defer conn.Close()
		_, err = conn.Write([]byte(state))
	}
	if err != nil {
		logger.Warn("cannot notify systemd", "error", err)
	}
}
