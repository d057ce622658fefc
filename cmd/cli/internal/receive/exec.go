package receive

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/postroad-mq/postroad/internal/durable"
)

// runCommands runs --exec for each message of the batch, which is one message or the members of one group.
func (t *taker) runCommands(ctx context.Context) error {
	for _, o := range t.batch {
		err := ctx.Err() // A command that has begun is left to finish.
		if err == nil {
			err = t.runCommand(o)
		}
		if err != nil {
			t.removeLanded()
			return err
		}
	}
	return nil
}

func (t *taker) runCommand(o output) error {
	// The message reaches the command through its input and environment, and never becomes part of the command line.
	cmd := shellCommand(t.exec)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(o.Body), t.tty.Stdout, t.tty.Stderr
	if o.path != "" {
		file, err := durable.Open(o.path) // The command may move it.
		if err != nil {
			return err
		}
		defer file.Close()
		o.path, err = filepath.Abs(o.path)
		if err != nil {
			return err
		}
		cmd.Stdin = file
	}
	view := o.view()
	cmd.Env = view.Environment(os.Environ())
	if err := cmd.Run(); err != nil {
		return &messageFailure{fmt.Errorf("the command failed: %w", err)}
	}
	return nil
}
