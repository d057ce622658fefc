// Package service makes a site's node a service of systemd or of Windows.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"time"

	"github.com/kardianos/service"
	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/doctor"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
)

const (
	serviceName = "postroad"

	startWait   = time.Minute      // for the node to listen
	channelWait = 10 * time.Second // for its channels, after which doctor says why they are down
)

// A Program runs a command line, and returns its exit code.
type Program func(ctx context.Context, tty *terminal.Terminal, args []string) int

// Command returns `postroad service`.
func Command(tty *terminal.Terminal) *cobra.Command {
	cmd := command.Noun("service", "Set a site up as a system service, on Linux or Windows")
	cmd.AddCommand(installCommand(tty), removeCommand(tty), reloadCommand())
	return cmd
}

func installCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install BUNDLE",
		Short: "Unpack a site's bundle, and run its node now and at every boot",
		Long: "Run it as root or as an administrator, with a file from `postroad config bundle`. It ends with the checks of\n" +
			"`postroad doctor`, and their exit code. Run it again to install a newer bundle or binary; the data stays.",
		Example: "  postroad service install shop.tar.gz",
		Args:    command.ArgCount(1, 1),
	}
	conn := command.ConnectionFlags(cmd)
	var allowed allowance
	cmd.Flags().StringArrayVar(&allowed.dirs, "allow-dir", nil, "let a pushed file name folders below `DIR` (repeatable)")
	cmd.Flags().StringArrayVar(&allowed.exec, "allow-exec", nil, "let a pushed file name programs below `DIR` (repeatable)")
	var member membership
	cmd.Flags().StringVar(&member.replica, "replica", "", "which of the node's replicas this machine runs, by `NAME`")
	cmd.Flags().BoolVar(&member.founds, "init", false, "first do `postroad replica init`, which is for one of the replicas only")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		site, err := install(cmd.Context(), tty, args[0], allowed, member)
		if err != nil {
			return err
		}
		if !cmd.Flags().Changed("server") {
			conn.Server = doctor.Dialable(cmp.Or(member.client(site.node), plan.DefaultClient))
		}
		if !await(cmd.Context(), startWait, func() bool { return listens(conn.Server) }) {
			return fmt.Errorf("the service is installed, but its node does not answer at %s; the reason is in %s", conn.Server, logPlace)
		}
		tty.Notef("Node %s runs as the service %s, from %s.", site.node.Name, serviceName, site.network.File)
		await(cmd.Context(), channelWait, func() bool {
			status, err := conn.Status(cmd.Context())
			return err != nil || !slices.ContainsFunc(status.Channels, func(c admin.Channel) bool { return c.State == "down" })
		})
		return doctor.Examine(cmd.Context(), tty, conn, site.network, site.node)
	}
	return cmd
}

func listens(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	return err == nil && conn.Close() == nil
}

// await reports whether done became true in time.
func await(ctx context.Context, limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !done() {
		if !wake.Sleep(ctx, 100*time.Millisecond) {
			return false
		}
	}
	return true
}

func removeCommand(tty *terminal.Terminal) *cobra.Command {
	return &cobra.Command{
		Use:   "remove",
		Short: "Stop the service and remove it; its messages, keys and folders stay",
		Args:  command.ArgCount(0, 0),
		RunE: func(*cobra.Command, []string) error {
			sys, err := thisSystem()
			if err != nil {
				return err
			}
			if err := unregister(); errors.Is(err, service.ErrNotInstalled) {
				return errors.New("`postroad service install` has made no service here, so there is none to remove")
			} else if err != nil {
				return err
			}
			return terminal.PrintResult(tty, struct {
				Kept string `json:"kept"`
			}{sys.siteDir()}, "removed the service; its data, and all in %s, is kept", sys.siteDir())
		},
	}
}

func isRunning() bool {
	s, err := service.New(nil, &service.Config{Name: serviceName})
	if err != nil {
		return false
	}
	status, err := s.Status()
	return err == nil && status == service.StatusRunning
}

// unregister stops and removes the service, or fails with service.ErrNotInstalled.
func unregister() error {
	s, err := service.New(nil, &service.Config{Name: serviceName})
	if err != nil {
		return err
	}
	status, err := s.Status()
	if errors.Is(err, service.ErrNotInstalled) { // Any other error stands for a service that has failed.
		return err
	}
	if status == service.StatusRunning {
		if err := s.Stop(); err != nil {
			return fmt.Errorf("stop the service: %w", err)
		}
	}
	switch err := s.Uninstall(); {
	case err == nil:
		return nil
	case !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("remove the service: %w", err)
	case status == service.StatusRunning: // It ran from the package's own unit, which is now disabled.
		return nil
	}
	return service.ErrNotInstalled
}
