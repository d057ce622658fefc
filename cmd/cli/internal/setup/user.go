package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/lines"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/password"
)

// UserCommand returns `postroad user`.
func UserCommand(tty *terminal.Terminal) *cobra.Command {
	var file string
	var useBcrypt bool
	hash := &cobra.Command{
		Use:   "hash",
		Short: "Print the password_hash for a password",
		Long:  "Print the password_hash for a password, which is asked for on a terminal, or else is the first line of standard input.",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 { // It is not repeated, since it is probably the password.
				return errors.New("other users can see a command's arguments, so give the password at the prompt, " +
					"on standard input or with --password-file")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			secret, err := newPassword(cmd.Context(), tty, file)
			if err != nil {
				return err
			}
			if secret == "" || len(secret) > password.MaxBytes {
				return exit.Usagef("a password must have between 1 and %d bytes", password.MaxBytes)
			}
			var result struct {
				Hash string `json:"password_hash"`
			}
			if !useBcrypt {
				result.Hash = password.Argon2id(secret)
			} else {
				result.Hash, err = password.Bcrypt(secret)
			}
			if err != nil {
				return exit.Usagef("%v", err)
			}
			return terminal.PrintResult(tty, result, "%s", result.Hash)
		},
	}
	hash.Flags().StringVar(&file, "password-file", "", "read the password from `FILE`")
	hash.Flags().BoolVar(&useBcrypt, "bcrypt", false, "use bcrypt instead of argon2id")
	return command.Noun("user", "Prepare logins for the network file", hash)
}

func newPassword(ctx context.Context, tty *terminal.Terminal, file string) (string, error) {
	if file != "" {
		return command.ReadPasswordFile(file)
	}
	stdin, ok := tty.Stdin.(*os.File)
	if !ok || !term.IsTerminal(int(stdin.Fd())) {
		line, err := lines.NewReader(tty.Stdin, password.MaxBytes).Next()
		if err != nil && !errors.Is(err, io.EOF) {
			return "", exit.Usagef("a password must be one line of at most %d bytes of UTF-8 or UTF-16", password.MaxBytes)
		}
		return string(line), nil
	}
	first, err := askHidden(ctx, tty, int(stdin.Fd()), "Password: ")
	if err != nil {
		return "", err
	}
	second, err := askHidden(ctx, tty, int(stdin.Fd()), "Again: ")
	if err == nil && first != second {
		err = exit.Usagef("the two passwords differ; try again")
	}
	return first, err
}

// askHidden reads a line without showing it. An interrupt leaves the terminal as it was.
func askHidden(ctx context.Context, tty *terminal.Terminal, fd int, prompt string) (string, error) {
	before, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	fmt.Fprint(tty.Stderr, prompt)
	defer fmt.Fprintln(tty.Stderr)
	var line []byte
	read := make(chan error, 1)
	go func() {
		var err error
		line, err = term.ReadPassword(fd)
		read <- err
	}()
	select {
	case err := <-read:
		return string(line), err
	case <-ctx.Done():
		return "", errors.Join(ctx.Err(), term.Restore(fd, before))
	}
}
