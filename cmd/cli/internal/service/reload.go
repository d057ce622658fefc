package service

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
)

// The unit names a Unix socket in socketVariable. Each connection to it is a reload, which is answered with
// reloadDone or the reason for the refusal. The permissions of the socket's folder stand in for a login.
const (
	socketVariable = "POSTROAD_RELOAD_SOCKET"
	reloadDone     = "reloaded"
)

// ServeReloads answers `service reload` until stop is called, if this process was started by the unit.
func ServeReloads(logger *slog.Logger, reload func() error) (stop func(), err error) {
	socket := os.Getenv(socketVariable)
	if socket == "" {
		return func() {}, nil
	}
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == fs.ModeSocket { // left by a crash
		if err := os.Remove(socket); err != nil {
			return nil, err
		}
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", socketVariable, err)
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				listener.Close() // so that no one waits for an answer
				return
			}
			answer := reloadDone
			if err := reload(); err != nil {
				logger.Error("reload refused; going on as before", "error", err)
				answer = err.Error()
			}
			fmt.Fprint(conn, answer)
			conn.Close()
		}
	})
	return func() {
		listener.Close()
		serving.Wait()
	}, nil
}

func reloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "reload",
		Short:  "Make the node read its network file again; `systemctl reload postroad` runs this",
		Hidden: true,
		Args:   command.ArgCount(0, 0),
		RunE: func(*cobra.Command, []string) error {
			socket := os.Getenv(socketVariable)
			if socket == "" {
				return exit.Usagef("this is for systemd; run `systemctl reload postroad` or `postroad reload`")
			}
			conn, err := net.Dial("unix", socket)
			if err != nil {
				return exit.Errorf(exit.Unreachable, "the node does not answer (%v); restart the service", err)
			}
			defer conn.Close()
			answer, err := io.ReadAll(conn)
			switch {
			case err != nil || len(answer) == 0:
				return errors.New("the node ended before it answered")
			case string(answer) != reloadDone:
				return exit.Usagef("the node goes on with the file as it was: %s", answer)
			}
			return nil
		},
	}
}
