package receive

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
)

const headerVariable = "POSTROAD_HEADER_"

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
	cmd := exec.Command("/bin/sh", "-c", t.exec)
	if runtime.GOOS == "windows" {
		cmd = exec.Command("cmd", "/C", t.exec)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(o.Body), t.tty.Stdout, t.tty.Stderr
	if o.path != "" {
		file, err := os.Open(o.path)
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
	cmd.Env = o.environment(os.Environ())
	if err := cmd.Run(); err != nil {
		return &messageFailure{fmt.Errorf("the command failed: %w", err)}
	}
	return nil
}

// environment adds the message's header. Every variable is set, if only to "", so that none is inherited from an outer
// `get --exec`.
func (o output) environment(inherited []string) []string {
	env := slices.DeleteFunc(inherited, func(v string) bool { return strings.HasPrefix(v, headerVariable) })
	set := func(name, value string) { env = append(env, name+"="+strings.ReplaceAll(value, "\x00", `\x00`)) }
	var fileName, group, index, count, deadReason, deadQueue string
	if o.File != nil {
		fileName = o.File.Name
	}
	if o.Group != nil {
		group, index, count = o.Group.ID, terminal.FormatCount(o.Group.Index), terminal.FormatCount(o.Group.Count)
	}
	if o.Dead != nil {
		deadReason, deadQueue = o.Dead.Reason, o.Dead.Queue
	}
	for _, v := range [][2]string{
		{"ID", o.ID}, {"ORIGIN", o.Origin}, {"QUEUE", o.Queue}, {"TOPIC", o.Topic},
		{"PRIORITY", terminal.FormatCount(o.Priority)}, {"PERSISTENT", strconv.FormatBool(!o.Transient)},
		{"PUT_AT", o.PutAt.UTC().Format(time.RFC3339Nano)}, {"SIZE", terminal.FormatCount(o.Size)},
		{"ATTEMPTS", terminal.FormatCount(o.Attempts)}, {"KEY", o.Key}, {"NAME", o.Name}, {"TYPE", o.Type},
		{"PRODUCER", o.Producer}, {"REPLY_TO", o.ReplyTo}, {"CORRELATION_ID", o.CorrelationID},
		{"FILE", o.path}, {"FILE_NAME", fileName}, {"GROUP", group}, {"GROUP_INDEX", index}, {"GROUP_COUNT", count},
		{"DEAD_REASON", deadReason}, {"DEAD_QUEUE", deadQueue},
	} {
		set("POSTROAD_"+v[0], v[1])
	}
	for name, value := range o.Headers {
		set(headerVariable+strings.Map(variableRune, strings.ToUpper(name)), value)
	}
	return env
}

func variableRune(r rune) rune {
	if r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
		return r
	}
	return '_'
}
