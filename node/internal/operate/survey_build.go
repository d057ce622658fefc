package operate

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/plan"
)

// A surveyBuilder puts the answers of a round together with the network file.
type surveyBuilder struct {
	network *plan.Network
	self    string
	routes  []admin.Route
	round
	before round                // empty if there are to be no rates
	seen   map[string]time.Time // build brings it up to date
}

func (p *surveyBuilder) build() admin.Survey {
	s := admin.Survey{Node: p.self, Network: p.network.Name, Topology: string(p.network.Topology), Links: []admin.Link{}}
	if !p.before.at.IsZero() {
		s.RateSeconds = p.at.Sub(p.before.at).Seconds()
	}
	paths := map[string][]string{}
	for _, r := range p.routes {
		paths[r.Node] = r.Path
	}
	for _, n := range p.network.Nodes {
		s.Nodes = append(s.Nodes, p.node(n, paths[n.Name]))
	}
	for _, c := range p.network.Channels {
		s.Links = append(s.Links, p.link(c))
	}
	s.Problems = p.problems(s.Nodes)
	return s
}

// end returns what node said of its channel to peer. Its state is empty if it said nothing.
func (r *round) end(node, peer string) end {
	if answer := r.answers[node]; answer != nil {
		return answer.Ends[peer]
	}
	return end{}
}

// isFresh reports whether node has answered, and done so itself.
func (r *round) isFresh(node string) bool {
	return r.answers[node] != nil && r.answers[node].AgeSeconds == 0
}

func (p *surveyBuilder) node(of *plan.Node, path []string) admin.Node {
	n := admin.Node{Name: of.Name, Parent: of.Parent, State: admin.NodeUp}
	if answer := p.answers[n.Name]; answer != nil {
		n.Holdings, n.LastSeenSeconds, p.seen[n.Name] = answer.Holdings, answer.AgeSeconds, p.at
		return n
	}
	if p.unasked[n.Name] {
		n.Unasked = true
		return n
	}
	n.State = admin.NodeUnreachable
	for i := 1; i < len(path); i++ {
		if e := p.end(path[i-1], path[i]); e.State == channel.Idle.String() && !e.Overdue || p.unasked[path[i]] {
			n.State = admin.NodeIdle
		}
		if p.answers[path[i]] == nil {
			if path[i] != n.Name {
				n.Behind = path[i]
			}
			break
		}
	}
	for _, c := range p.network.ChannelsOf(n.Name) {
		e := p.end(c.Peer(n.Name), n.Name)
		down := e.State == channel.Down.String()
		if down {
			n.State, n.Behind = admin.NodeUnreachable, ""
		}
		// A channel that has carried bytes left the state "up" when it entered this one, unless it rested in between.
		if e.ReceivedBytes > 0 && e.State != channel.Up.String() && (!down || !c.OnDemand) {
			if left := p.at.Add(-time.Duration(e.SinceSeconds * float64(time.Second))); left.After(p.seen[n.Name]) {
				p.seen[n.Name] = left
			}
		}
	}
	if seen, ok := p.seen[n.Name]; ok {
		n.LastSeenSeconds = p.at.Sub(seen).Seconds()
	}
	return n
}

// statePrecedence orders the states of a channel's two ends. One that is paused explains why the other is down.
var statePrecedence = []string{channel.Idle.String(), channel.Up.String(), channel.Down.String(), channel.Paused.String()}

func (p *surveyBuilder) link(c *plan.Channel) admin.Link {
	from, to := p.end(c.From, c.To), p.end(c.To, c.From)
	e := from
	switch {
	case p.isFresh(c.From) && !p.isFresh(c.To):
	case p.isFresh(c.To) && !p.isFresh(c.From), slices.Index(statePrecedence, to.State) > slices.Index(statePrecedence, from.State):
		e = to
	}
	l := admin.Link{
		From: c.From, To: c.To, State: e.State, SinceSeconds: e.SinceSeconds, Transport: e.Transport, RTTSeconds: e.RTTSeconds,
		LastError: e.LastError, Forward: admin.Direction{Backlog: from.Backlog}, Back: admin.Direction{Backlog: to.Backlog},
	}
	switch {
	case from.State == channel.Paused.String() || to.PausedByPeer:
		l.State, l.PausedAt, l.LastError = channel.Paused.String(), c.From, ""
	case to.State == channel.Paused.String() || from.PausedByPeer:
		l.State, l.PausedAt, l.LastError = channel.Paused.String(), c.To, ""
	case e.State == "":
		l.State = admin.LinkUnknown
	case e.State == channel.Up.String():
		var ok bool
		l.Forward.BytesPerSecond, l.Back.BytesPerSecond, ok = p.rates(c.From, c.To)
		if !ok {
			l.Back.BytesPerSecond, l.Forward.BytesPerSecond, _ = p.rates(c.To, c.From)
		}
	}
	return l
}

// rates measures a channel by the counts and the clock of one end. There are none across a restart.
func (p *surveyBuilder) rates(node, peer string) (sent, received float64, ok bool) {
	now, was := p.end(node, peer), p.before.end(node, peer)
	if now.State == "" || was.State == "" {
		return 0, 0, false
	}
	seconds := p.answers[node].UptimeSeconds - p.before.answers[node].UptimeSeconds
	if seconds <= 0 || now.SentBytes < was.SentBytes || now.ReceivedBytes < was.ReceivedBytes {
		return 0, 0, false
	}
	return math.Round(float64(now.SentBytes-was.SentBytes) / seconds), math.Round(float64(now.ReceivedBytes-was.ReceivedBytes) / seconds), true
}

// problems lists those of every node that answered, and adds what no single node can know.
func (p *surveyBuilder) problems(nodes []admin.Node) []admin.NodeProblem {
	hidden := map[string][]string{}
	for _, n := range nodes {
		if n.State == admin.NodeUnreachable && n.Behind != "" {
			hidden[n.Behind] = append(hidden[n.Behind], n.Name)
		}
	}
	all := []admin.NodeProblem{}
	for _, n := range nodes {
		var found problems
		if answer := p.answers[n.Name]; answer != nil {
			found = slices.DeleteFunc(slices.Clone(answer.Problems), func(problem admin.Problem) bool { return p.fileOfAccused(problem) != "" })
			if answer.MoreProblems > 0 {
				found.add(false, fmt.Sprintf("Only %d of its %d problems are shown here.", len(answer.Problems), len(answer.Problems)+answer.MoreProblems),
					"`postroad status` shows them all.")
			}
		} else if err := p.failures[n.Name]; err != nil && n.State == admin.NodeUnreachable {
			found.addAbsent(n.Name, false, sentence(fmt.Sprintf("%s is connected but did not report: %v", n.Name, err)),
				"If this lasts, look at the load and the log of "+n.Name+".")
		}
		if n.Name == p.self && len(p.unasked) > 0 {
			found.add(false, fmt.Sprintf("The survey's %s ran out before %d connected nodes had answered.", surveyTimeout, len(p.unasked)),
				"Their problems and messages are missing here. Ask at their relay for those.")
		}
		if behind := hidden[n.Name]; len(behind) > 0 {
			found.addAbsent(n.Name, false, fmt.Sprintf("What lies behind %s cannot be seen from %s: %s.", n.Name, p.self, some(behind)),
				p.firstStep(n.Name)+" A node that is cut off goes on working, and keeps what it sends.")
		}
		for _, problem := range found {
			problem.Remedy = p.remedyAt(n.Name, problem.Remedy)
			all = append(all, admin.NodeProblem{Node: n.Name, Problem: problem})
		}
	}
	all = append(all, otherFileProblems(p.network, p.self, p.files(p.network.Digest))...)
	slices.SortStableFunc(all, func(a, b admin.NodeProblem) int { return rank(b.Problem) - rank(a.Problem) })
	return all
}

// firstStep says how to reach an absent relay again.
func (p *surveyBuilder) firstStep(relay string) string {
	if slices.ContainsFunc(p.network.ChannelsOf(relay), func(c *plan.Channel) bool { return p.link(c).PausedAt != "" }) {
		return "Resume the channel to " + relay + " first."
	}
	return "Bring " + relay + " back first."
}

// remedyAt keeps a remedy for another node from acting on this one. Unless this node operates that one, the commands
// are then refused here, so the remedy says where they work.
func (p *surveyBuilder) remedyAt(node, remedy string) string {
	there := admin.RemedyAt(remedy, node)
	switch {
	case node == p.self || there == remedy:
		return remedy
	case p.answers[node] != nil && p.answers[node].isOfFirstRelease():
		return "On " + node + ", without --at: " + there
	case p.network.ManagedFrom == "":
		return "On " + node + ": " + there
	case p.network.ManagedFrom != p.self:
		return "On " + p.network.ManagedFrom + ": " + there
	}
	return there
}

// some names the first few of a list.
func some(names []string) string {
	const few = 4
	if len(names) <= few {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:few-1], ", "), len(names)-few+1)
}
