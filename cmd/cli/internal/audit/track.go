package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wake"
)

// The pause between two looks of `track --wait` doubles from the first to the second.
const (
	minTrackPause = 100 * time.Millisecond
	maxTrackPause = time.Second
)

// TrackCommand returns `postroad track`.
func TrackCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "track [ID]",
		Short: "Show how far a file has come at each destination",
		Long: "Show a row for each destination of a message, a group or a publication, from the audit trail.\n" +
			"The exit code is 4 while any is pending, or the trail does not have the message.",
		Example: "  postroad track --name prices.csv\n  postroad track --name prices.csv --state pending --wait 10m",
	}
	var search admin.TrackSearch
	var wait time.Duration
	cmd.Flags().StringVar(&search.Name, "name", "", "track the latest file or message of this `NAME`")
	cmd.Flags().StringVar(&search.State, "state", "", "show only the destinations in this `STATE`, such as pending")
	command.DurationFlag(cmd, &wait, "wait", "wait this long for none to be pending")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if (len(args) == 0) == (search.Name == "") {
			return fmt.Errorf("track needs either an id or --name")
		}
		return command.ArgCount(0, 1)(cmd, args)
	}
	return command.Operation(cmd, func(ctx context.Context, call admin.Caller, args []string) error {
		if len(args) > 0 {
			search.ID = args[0]
		}
		awaitArrival(ctx, call, search, wait)
		tracking, err := trackAll(ctx, call, search)
		if errors.Is(err, fault.NotFound) {
			return exit.With(exit.Fewer, err)
		} else if err != nil {
			return err
		}
		return printTracking(tty, tracking)
	})
}

// awaitArrival returns when no destination is pending, the time is up, or there is an error that will not pass.
func awaitArrival(ctx context.Context, call admin.Caller, search admin.TrackSearch, wait time.Duration) {
	search.State, search.Limit = admin.TrackLanded, 1 // for the counts alone; a pending row would have nodes asked
	deadline := time.Now().Add(wait)
	for pause := minTrackPause; time.Now().Before(deadline) && ctx.Err() == nil; pause = min(2*pause, maxTrackPause) {
		tracking, err := admin.Track.Call(ctx, call, search)
		if !errors.Is(err, fault.NotFound) && tracking.States[admin.TrackPending] == 0 {
			return
		}
		wake.Sleep(ctx, min(pause, time.Until(deadline)))
	}
}

func trackAll(ctx context.Context, call admin.Caller, search admin.TrackSearch) (admin.Tracking, error) {
	search.Limit = admin.MaxAuditRows
	all, err := admin.Track.Call(ctx, call, search)
	for page := all; err == nil && len(page.Destinations) == search.Limit; {
		search.Offset += search.Limit
		page, err = admin.Track.Call(ctx, call, search)
		all.Destinations = append(all.Destinations, page.Destinations...)
	}
	return all, err
}

func printTracking(tty *terminal.Terminal, t admin.Tracking) error {
	if m := t.Message; !tty.JSON {
		tty.Notef("%s (id %s) from %s, %s %s", cmp.Or(m.NameBase64.Or(m.Name), "a message"), m.IDBase64.Or(m.ID), m.Origin, m.Event, localTime(m.Time))
	}
	err := terminal.PrintTable(tty, t.Destinations, "NODE QUEUE STATE TIME WAITS_AT REASON", func(d admin.Destination) []string {
		return []string{d.Node, d.Queue, d.State, localTime(d.Time), d.WaitsAt, d.Reason}
	})
	if sum(t.States) == 0 {
		tty.Notef("It has no destination: no entry of `subscriptions` wants it, and no consumer group has reported it.")
	}
	if pending := t.States[admin.TrackPending]; err == nil && pending > 0 {
		return exit.Errorf(exit.Fewer, "pending: %d of %s", pending, terminal.Plural(sum(t.States), "destination"))
	}
	return err
}

func sum(states map[string]int) (rows int) {
	for _, n := range states {
		rows += n
	}
	return rows
}
