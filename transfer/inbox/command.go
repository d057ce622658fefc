package inbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/message"
)

const (
	// outputBytes is how much of the end of a failed command's output fits a dead letter's reason.
	outputBytes = 700
	// outputWait is how long a command's children may keep its output open after it has ended.
	outputWait = time.Second
)

// A commandError says that a command ran and failed. One that cannot start is no fault of the message.
type commandError struct{ cause, output string }

func (e *commandError) Error() string {
	if e.output == "" {
		return e.cause
	}
	return e.cause + ": " + e.output
}

func findProgram(program string) error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("its command cannot start: %w", err)
	}
	return nil
}

// runCommand runs the inbox's command for a landed file, or for each file in a landed group until one fails.
func runCommand(ctx context.Context, opts *Options, a *arrival, landed string) error {
	view := message.NewView(opts.Queue.Queue, &a.header, &a.Entry)
	if view.Group == nil {
		view.File = &message.FileView{Name: ownName(&a.header), Path: landed}
		return runOnce(ctx, opts, &view)
	}
	return filepath.WalkDir(landed, func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // An earlier run has taken it.
		} else if err != nil || info.IsDir() {
			return err
		}
		view.Group.Index++
		view.Size, view.File = info.Size(), &message.FileView{Name: filepath.ToSlash(path[len(landed)+1:]), Path: path}
		return runOnce(ctx, opts, &view)
	})
}

// runOnce hands the message to the command through its input and environment, never its arguments.
func runOnce(ctx context.Context, opts *Options, view *message.View) error {
	file, err := durable.Open(view.File.Path) // The command may move it.
	if err != nil {
		return err
	}
	defer file.Close()
	limited, cancel := context.WithTimeout(ctx, opts.ExecLimit())
	defer cancel()
	var output tail
	cmd := exec.CommandContext(limited, opts.Exec[0], opts.Exec[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = opts.ExecDir, file, &output, &output, outputWait
	cmd.Env = view.Environment(cmd.Environ())
	release, err := start(cmd)
	if err != nil {
		return fmt.Errorf("its command cannot start: %w", err)
	}
	defer release()
	err = cmd.Wait()
	program := filepath.Base(opts.Exec[0])
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case limited.Err() != nil:
		return &commandError{fmt.Sprintf("%s was stopped at its exec_timeout of %s", program, opts.ExecLimit()), output.line()}
	}
	return &commandError{fmt.Sprintf("%s failed with %v", program, err), output.line()}
}

// A tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p[max(len(p)-outputBytes, 0):]...)
	*t = (*t)[max(len(*t)-outputBytes, 0):]
	return len(p), nil
}

// line returns the text as one line, with nothing that a terminal would obey.
func (t tail) line() string {
	words := strings.FieldsFunc(strings.ToValidUTF8(string(t), "?"), func(r rune) bool { return r == ' ' || unicode.IsControl(r) })
	return strings.Join(words, " ")
}
