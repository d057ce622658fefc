package operate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/wake"
)

func networkStatus(ctx context.Context, tty *terminal.Terminal, call admin.Caller, check bool) error {
	s, err := admin.GetSurvey.Call(ctx, call, admin.None{})
	if err == nil && s.RateSeconds == 0 && len(s.Links) > 0 { // a rate takes two surveys
		if !wake.Sleep(ctx, admin.SurveyLife) {
			return ctx.Err()
		}
		s, err = admin.GetSurvey.Call(ctx, call, admin.None{})
	}
	if err != nil {
		return err
	}
	if tty.JSON {
		err = terminal.PrintJSON(tty.Stdout, s)
	} else {
		for i, p := range s.Problems {
			aimRemedy(ctx, &s.Problems[i].Problem, p.Node)
		}
		err = printSurvey(tty, &s)
	}
	if err == nil && check && len(s.Problems) > 0 && s.Problems[0].Blocked {
		return fmt.Errorf("blocked at %s: %s", s.Problems[0].Node, s.Problems[0].What)
	}
	return err
}

func printSurvey(tty *terminal.Terminal, s *admin.Survey) error {
	states := map[string]int{}
	for _, n := range s.Nodes {
		states[n.State]++
	}
	tty.Linef("Network %s, seen from %s, has %s: %d up, %d idle, %d unreachable.", s.Network, s.Node,
		terminal.Plural(len(s.Nodes), "node"), states[admin.NodeUp], states[admin.NodeIdle], states[admin.NodeUnreachable])
	if len(s.Problems) == 0 {
		tty.Linef("Nothing needs attention.")
	} else {
		fmt.Fprintln(tty.Stdout, "\nNeeds attention:")
	}
	for _, p := range s.Problems {
		tty.Linef("  * %s: %s", p.Node, p.What)
		tty.Linef("    %s", p.Remedy)
	}
	slices.SortStableFunc(s.Nodes, func(a, b admin.Node) int {
		return troubleFirst(a.State == admin.NodeUnreachable, b.State == admin.NodeUnreachable)
	})
	slices.SortStableFunc(s.Links, func(a, b admin.Link) int {
		return cmp.Or(troubleFirst(a.State == "down", b.State == "down"),
			cmp.Compare(b.Forward.Messages+b.Back.Messages, a.Forward.Messages+a.Back.Messages))
	})
	const all = "`postroad status --network --json`"
	return cmp.Or(
		terminal.PrintSome(tty, "", s.Nodes, maxStatusRows, all, "NODE STATE QUEUED WAITING DEAD LAST-SEEN BEHIND", nodeCells),
		terminal.PrintSome(tty, "", s.Links, maxStatusRows, all, "FROM TO STATE SINCE RATE> <RATE WAITING> <WAITING OLDEST", linkCells))
}

func nodeCells(n admin.Node) []string {
	if n.State != admin.NodeUp {
		return []string{n.Name, n.State, "", "", "", terminal.FormatSeconds(n.LastSeenSeconds), n.Behind}
	}
	return []string{
		n.Name, n.State, terminal.FormatCount(n.Queued), terminal.FormatCount(n.Waiting), terminal.FormatCount(n.Dead),
		terminal.FormatSeconds(n.LastSeenSeconds), "",
	}
}

func linkCells(l admin.Link) []string {
	rate := func(d admin.Direction) string {
		if l.State != "up" {
			return ""
		}
		return names.FormatSize(int64(d.BytesPerSecond)) + "/s"
	}
	waiting := func(d admin.Direction) string {
		if d.Messages == 0 {
			return ""
		}
		return terminal.FormatCount(d.Messages)
	}
	return []string{
		l.From, l.To, l.State, terminal.FormatSeconds(l.SinceSeconds), rate(l.Forward), rate(l.Back), waiting(l.Forward), waiting(l.Back),
		terminal.FormatSeconds(max(l.Forward.OldestAgeSeconds, l.Back.OldestAgeSeconds)),
	}
}
