package command

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
)

// DurationFlag adds a flag that reads a length of time as the network file does, so that 2d works.
func DurationFlag(cmd *cobra.Command, d *time.Duration, name, usage string) {
	cmd.Flags().Var((*duration)(d), name, usage)
}

type duration time.Duration

func (d *duration) Type() string { return "D" }

func (d *duration) String() string {
	if *d == 0 {
		return "0"
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	parsed, err := names.ParseDuration(text)
	*d = duration(parsed)
	return err
}

// ParseTime reads RFC 3339, a local date with or without a time, 2026-12-25#08:30:00:000, or 2h for that long ago.
func ParseTime(text string, now time.Time) (time.Time, error) {
	plain := strings.NewReplacer("#", "T", " ", "T").Replace(strings.TrimSpace(text))
	if last := strings.LastIndexByte(plain, ':'); strings.Contains(text, "#") && strings.Count(plain, ":") == 3 {
		plain = plain[:last] + "." + plain[last+1:]
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, plain, now.Location()); err == nil {
			return at, nil
		}
	}
	if ago, err := names.ParseDuration(text); err == nil {
		return now.Add(-ago), nil
	}
	return time.Time{}, fmt.Errorf("%q is not a time; write 2026-12-25T08:30:00Z, \"2026-12-25 08:30\", or 2h for that long ago", text)
}

// SelectionFlags adds the options that pick stored messages. It returns a function that gives the selection from a queue.
func SelectionFlags(cmd *cobra.Command) func(queue string) admin.Selection {
	var s admin.Selection
	selector, flags := SelectorFlags(cmd), cmd.Flags()
	flags.StringVar(&s.Ref, "ref", "", "only the one copy with this `REF`, from find --json")
	flags.StringVar(&s.Reason, "reason", "", "only dead letters whose reason is exactly this `TEXT`")
	flags.StringVar(&s.For, "for", "", "only dead letters that were for this `QUEUE`, as find names it")
	return func(queue string) admin.Selection {
		selection := s
		selection.Queue, selection.Selector = queue, *selector
		return selection
	}
}

// SelectorFlags adds the options that pick messages.
func SelectorFlags(cmd *cobra.Command) *message.Selector {
	s, flags := &message.Selector{}, cmd.Flags()
	flags.StringVar(&s.ID, "id", "", "only the message with this `ID`")
	flags.StringVar(&s.Key, "key", "", "only messages with this `KEY`")
	flags.StringVar(&s.Name, "name", "", "only messages with this `NAME`")
	flags.StringVar(&s.CorrelationID, "correlation-id", "", "only messages with this correlation `ID`")
	// An unset variable in a script must not turn "this one" into "all".
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for _, name := range []string{"id", "key", "name", "correlation-id", "ref", "reason", "for"} {
			if flag := flags.Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
				return fmt.Errorf("--%s is empty, and would select every message", name)
			}
		}
		return nil
	}
	return s
}
