// Package audit has the commands that read the audit trail.
package audit

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
)

// Command returns `postroad audit`.
func Command(tty *terminal.Terminal) *cobra.Command {
	cmd := command.Noun("audit", "Read and check the audit trail")
	cmd.AddCommand(listCommand(tty), verifyCommand(tty))
	return cmd
}

type listOptions struct {
	search admin.AuditSearch
	count  int
	csv    bool
}

func listCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "Show what happened to files, and what operators did",
		Long:    "Show the records that match, oldest first. The managing node has those of every node, and any other its own.",
		Example: "  postroad audit ls --name sales-0412.csv\n  postroad audit ls --node shop3 --since 7d --csv\n  postroad audit ls --by alice --event operation",
	}
	var o listOptions
	flags := cmd.Flags()
	flags.StringVar(&o.search.ID, "id", "", "only the message with this `ID`")
	flags.StringVar(&o.search.Name, "name", "", "only files and messages with this `NAME`, in which * is any text")
	flags.StringVar(&o.search.Node, "node", "", "only what happened at this `NODE`")
	flags.StringVar(&o.search.User, "by", "", "only what this `USER` did")
	flags.StringVar(&o.search.Event, "event", "", "only this `EVENT`: put, arrived, landed, consumed, expired, dead, operation, ...")
	flags.Var((*timeFlag)(&o.search.Since), "since", "only from this time on: 2026-04-12, \"2026-04-12 08:30\", or 2h for that long ago")
	flags.Var((*timeFlag)(&o.search.Until), "until", "only before this time")
	flags.IntVarP(&o.count, "count", "n", 0, "only the last `N` records")
	flags.BoolVar(&o.csv, "csv", false, "print CSV for a spreadsheet")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		for _, name := range []string{"id", "name", "node", "by", "event"} {
			if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
				return fmt.Errorf("--%s is empty, and would select every record", name)
			}
		}
		switch {
		case flags.Changed("count") && o.count < 1:
			return fmt.Errorf("-n %d asks for nothing; give 1 or more", o.count)
		case o.csv && tty.JSON:
			return fmt.Errorf("give either --csv or --json")
		case o.csv && admin.IsPattern(cmd.Flag("at").Value.String()):
			return fmt.Errorf("--csv reads one node; the managing node has the records of all")
		case !o.search.Until.IsZero() && !o.search.Until.After(o.search.Since):
			return fmt.Errorf("--until is not after --since, so nothing could match")
		}
		return command.ArgCount(0, 0)(cmd, args)
	}
	return command.Operation(cmd, func(ctx context.Context, call admin.Caller, _ []string) error {
		out := newOutput(tty, o.csv)
		if err := o.eachPage(ctx, call, out.write); err != nil {
			return err
		}
		return out.close()
	})
}

// eachPage visits the records, oldest first.
func (o *listOptions) eachPage(ctx context.Context, call admin.Caller, visit func([]admin.AuditRecord) error) error {
	search := o.search
	search.Limit, search.NewestFirst = admin.MaxAuditRows, o.count > 0
	var last []admin.AuditRecord
	for more := true; more; {
		if search.NewestFirst {
			search.Limit = min(search.Limit, o.count-len(last))
		}
		page, err := admin.ListAudit.Call(ctx, call, search)
		if err != nil {
			return err
		}
		if search.NewestFirst {
			last = append(last, page.Records...)
		} else if err := visit(page.Records); err != nil {
			return err
		}
		search.After, more = page.Next, page.Next != "" && (o.count == 0 || len(last) < o.count)
	}
	slices.Reverse(last)
	return visit(last)
}

type timeFlag time.Time

func (t *timeFlag) Type() string { return "TIME" }

func (t *timeFlag) String() string {
	if time.Time(*t).IsZero() {
		return ""
	}
	return time.Time(*t).Format(time.RFC3339)
}

func (t *timeFlag) Set(text string) error {
	parsed, err := command.ParseTime(text, time.Now())
	*t = timeFlag(parsed)
	return err
}

func verifyCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check that no record was changed, removed or reordered",
		Long:  "Hash every stored record again, and check each node's signature. The exit code is 1 on a gap or a changed record.",
		Args:  command.ArgCount(0, 0),
	}
	return command.Operation(cmd, func(ctx context.Context, call admin.Caller, _ []string) error {
		verdict, err := admin.VerifyAudit.Call(ctx, call, admin.None{})
		if err != nil {
			return err
		}
		if !tty.JSON {
			printFindings(tty, "note", verdict.Notes)
			printFindings(tty, "FAULT", verdict.Faults)
		}
		outcome := "intact"
		if len(verdict.Faults) > 0 {
			outcome = terminal.Plural(len(verdict.Faults), "fault")
		}
		err = terminal.PrintResult(tty, verdict, "%s in %s: %s", terminal.Plural(verdict.Records, "record"), terminal.Plural(verdict.Chains, "chain"), outcome)
		if err == nil && len(verdict.Faults) > 0 {
			return exit.Errorf(exit.Failed, "the audit trail is not whole; each node keeps its own records too, so compare `postroad audit ls` there")
		}
		return err
	})
}

func printFindings(tty *terminal.Terminal, kind string, findings []admin.AuditFinding) {
	for _, f := range findings {
		where := ""
		if f.Node != "" {
			where = fmt.Sprintf("%s, unit %s: ", f.Node, f.Unit)
		}
		tty.Linef("%s: %s%s", kind, where, f.Text)
	}
}
