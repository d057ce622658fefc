package operate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
)

// BackupCommand returns `postroad backup`.
func BackupCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write an archive of the running node",
		Long:  "FILE appears only once it is complete and synced, and is never overwritten. With -, the archive goes to\nstandard output.",
		Args:  command.ArgCount(1, 1),
	}
	conn := command.ConnectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := args[0]
		if path == "-" && terminal.IsTerminal(tty.Stdout) {
			return exit.Usagef("an archive cannot go to a terminal; name a file, or redirect the output")
		} else if _, err := os.Lstat(path); path != "-" && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s exists, and a backup never overwrites; choose another name", path)
		}
		operator, err := conn.DialOperator(cmd.Context())
		if err != nil {
			return err
		}
		defer operator.Close()
		if path == "-" {
			return operator.Backup(cmd.Context(), tty.Stdout)
		}
		return backup(cmd.Context(), tty, operator.Backup, path)
	}
	return cmd
}

func backup(ctx context.Context, tty *terminal.Terminal, write func(context.Context, io.Writer) error, path string) error {
	dir, err := folder.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	part := dir.Part("backup-" + string(message.NewSource()))
	defer func() { _ = part.Discard() }() // Once it is placed, there is nothing to discard.

	archive, sink := io.Pipe()
	defer archive.Close()
	go func() { sink.CloseWithError(write(ctx, sink)) }()
	counted := (&terminal.Progress{}).Reader(archive, 0, 0)
	if err := part.Write(ctx, 0, counted, folder.Attributes{Private: true}); err != nil {
		return err
	}
	if err := dir.Flush(part); err != nil {
		return err
	}
	name, err := part.Place(filepath.Base(path))
	if err := errors.Join(err, dir.Sync()); err != nil {
		return err
	}
	path = filepath.Join(filepath.Dir(path), name)
	written := struct {
		File       string         `json:"file"`
		Bytes      int64          `json:"bytes"`
		FileBase64 message.Base64 `json:"file_base64,omitempty"`
	}{path, counted.Done, message.Exact(path)}
	return terminal.PrintResult(tty, written, "wrote %s (%s)", written.File, names.FormatSize(written.Bytes))
}
