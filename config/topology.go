package config

import (
	"cmp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
)

// maxMeshNodes bounds a mesh, whose channels grow with the square of its nodes.
const maxMeshNodes = 256

// wiring makes the channels of a network.
type wiring struct {
	*parser
	network *plan.Network
	drafts  []*draft
	byName  map[string]*draft
	between map[[2]string]*plan.Channel
	listed  map[*plan.Channel]*yaml.Node // Its entry under channels.
	// broken is set by a mistake that leaves out a channel, after which
	// complaints about unreachable nodes would only repeat it.
	broken bool
}

func (p *parser) connect(drafts []*draft) {
	w := &wiring{
		parser: p, network: p.file.network, drafts: drafts, broken: p.refused[p.file],
		byName: map[string]*draft{}, between: map[[2]string]*plan.Channel{}, listed: map[*plan.Channel]*yaml.Node{},
	}
	for _, d := range drafts {
		w.byName[d.Name] = d
	}
	if p.refused[&w.network.Topology] {
		w.broken = true
	} else {
		w.applyTopology()
	}
	for _, entry := range p.file.channels {
		w.applyEntry(entry)
	}
	for _, c := range w.network.Channels {
		c.Timezone = plan.Zone{Location: c.Location}.Name()
		w.chooseLines(c)
	}
	if !w.broken && p.countValue() {
		w.checkReach()
	}
}

func (w *wiring) reject(at *yaml.Node, format string, args ...any) {
	w.broken = true
	w.fail(at, format, args...)
}

// find returns the node that a part of the model names, reporting it if unknown.
func (w *wiring) find(name *string) *draft {
	d := w.byName[*name]
	if d != nil {
		return d
	}
	w.broken = true
	if *name != "" && w.canReport(w.at(name)) {
		w.fail(w.at(name), "unknown node %q%s", *name, cmp.Or(names.Suggest(*name, w.network.NodeNames()), "; add it under nodes"))
		w.silence(w.at(name))
	}
	return nil
}

func (w *wiring) add(from, to string) *plan.Channel {
	c := plan.NewChannel(from, to)
	channelSettingsShape.apply(w.parser, w.file.channelDefaults, c)
	w.between[ends(from, to)], w.network.Channels = c, append(w.network.Channels, c)
	return c
}

func ends(a, b string) [2]string { return [2]string{min(a, b), max(a, b)} }

func (w *wiring) applyTopology() {
	n := w.network
	if n.ManagedFrom != "" {
		w.find(&n.ManagedFrom)
	}
	if n.Hub != "" && n.Topology != plan.Star {
		w.reject(w.at(&n.Hub), "hub has no effect in a %s network; set `topology: star` or remove it", n.Topology)
	}
	for _, d := range w.drafts {
		w.broken = w.broken || w.refused[&d.Parent]
		if d.Parent != "" && n.Topology != plan.Tree && d.Parent != n.Hub {
			w.reject(w.at(&d.Parent), "parent has no effect in a %s network; set `topology: tree` or remove it", n.Topology)
			d.Parent = ""
		}
	}
	switch n.Topology {
	case plan.Tree:
		w.cutLoops()
		w.addUplinks()
	case plan.Star:
		if w.source[&n.Hub] == nil {
			w.reject(w.at(&n.Topology), "a star needs `hub`, the name of its central node")
		}
		if w.find(&n.Hub) == nil {
			return
		}
		for _, d := range w.drafts {
			d.Parent = n.Hub
		}
		w.byName[n.Hub].Parent = ""
		w.addUplinks()
	case plan.Mesh:
		w.addMesh()
	}
	for _, d := range w.drafts {
		// A role's uplink may well reach the one node that has nothing above it.
		if own := w.lookup(w.at(d), "uplink"); own != nil && len(own.Content) > 0 && d.Parent == "" && !w.broken && !w.refused[d] {
			w.fail(own, "uplink has no effect, as %q has no parent or hub; put these settings under channels", d.Name)
		}
	}
}

// cutLoops reports unknown parents and each loop of parents, and removes them.
func (w *wiring) cutLoops() {
	reachedFrom := map[*draft]*draft{}
	for _, start := range w.drafts {
		var trail []string
		d := start
		for ; d != nil && reachedFrom[d] == nil; d = w.byName[d.Parent] {
			reachedFrom[d], trail = start, append(trail, d.Name)
			if d.Parent != "" && w.find(&d.Parent) == nil {
				d.Parent = ""
			}
		}
		if d != nil && reachedFrom[d] == start {
			loop := append(trail[slices.Index(trail, d.Name):], d.Name)
			w.reject(w.at(&d.Parent), "the parents form a loop: %.200s; the top node must have no parent", strings.Join(loop, " -> "))
			d.Parent = ""
		}
	}
}

func (w *wiring) addUplinks() {
	for _, d := range w.drafts {
		if d.Parent == "" {
			continue
		}
		c := w.add(d.Name, d.Parent)
		for _, uplink := range d.uplinks {
			channelSettingsShape.apply(w.parser, uplink, c)
		}
	}
}

func (w *wiring) addMesh() {
	if len(w.drafts) > maxMeshNodes {
		w.reject(w.at(&w.network.Topology), "a mesh may have %d nodes, and this has %d; use a tree or a star", maxMeshNodes, len(w.drafts))
		return
	}
	for i, a := range w.drafts {
		for _, b := range w.drafts[:i] {
			w.add(min(a.Name, b.Name), max(a.Name, b.Name))
		}
	}
}

// applyEntry adds or tunes the channel of one entry under channels.
func (w *wiring) applyEntry(entry *yaml.Node) {
	written := plan.NewChannel("", "")
	w.key = "a channel"
	channelShape.apply(w.parser, entry, written)
	from, to := w.find(&written.From), w.find(&written.To)
	if from == nil || to == nil {
		return
	}
	c := w.between[ends(from.Name, to.Name)]
	switch {
	case from == to:
		w.reject(entry, "this channel joins %q to itself; name two nodes", from.Name)
		return
	case c == nil:
		c = w.add(from.Name, to.Name)
	case w.listed[c] != nil:
		w.fail(entry, "%q and %q already have a channel on line %d, which carries both directions; join the two entries",
			from.Name, to.Name, w.listed[c].Line)
		return
	case c.From != from.Name && len(c.Lines) > 0 && len(written.Lines) == 0:
		w.fail(entry, "the lines on line %d lead to %q, but here that node dials; swap from and to", w.at(&c.Lines).Line, c.To)
	}
	w.listed[c] = entry
	channelShape.apply(w.parser, entry, c)
}

// chooseLines settles who dials, and at which addresses.
func (w *wiring) chooseLines(c *plan.Channel) {
	from, to := w.byName[c.From], w.byName[c.To]
	listed := w.listed[c] != nil
	if !listed && len(c.Lines) == 0 && linesTo(to) == nil && linesTo(from) != nil {
		from, to, c.From, c.To = to, from, c.To, c.From
	}
	if len(c.Lines) == 0 {
		c.Lines = linesTo(to)
	}
	if c.OnDemand || !listed && w.network.Topology == plan.Mesh {
		c.BackLines = linesTo(from)
	}
	if len(c.Lines) > 0 && to.Listen != "" {
		return
	}
	for _, d := range []*draft{from, to} {
		if w.refused[d] || w.refused[&d.Listen] || w.refused[&d.Advertise] {
			return
		}
	}
	if to.Listen == "" && from.Listen != "" && !listed && len(c.Lines) == 0 {
		from, to = to, from
	}
	at := cmp.Or(w.listed[c], w.at(&from.Parent, from.Node))
	switch {
	case to.Listen != "":
		w.fail(w.at(&to.Listen), "peers cannot dial %q at %s; add `advertise: HOST:PORT` with the address that they can reach", to.Name, to.Listen)
	case from.Listen != "":
		w.fail(at, "%q cannot be dialled; give it a `listen` address, or let it dial %q", to.Name, from.Name)
	default:
		w.fail(at, "neither %q nor %q can be dialled; give %q a `listen` address", from.Name, to.Name, to.Name)
	}
}

func linesTo(d *draft) []plan.Line {
	if len(d.Replicas) > 0 {
		return linesToReplicas(d.Node)
	}
	if d.Listen == "" || !diallable(d.Advertise) {
		return nil
	}
	return []plan.Line{{Address: d.Advertise, Bandwidth: plan.NoCap}}
}

// checkReach reports each group of nodes that is cut off from the largest.
func (w *wiring) checkReach() {
	peers := map[string][]string{}
	for _, c := range w.network.Channels {
		peers[c.From], peers[c.To] = append(peers[c.From], c.To), append(peers[c.To], c.From)
	}
	var islands [][]*draft
	seen := map[string]bool{}
	for _, d := range w.drafts {
		if seen[d.Name] {
			continue
		}
		for d.Parent != "" {
			d = w.byName[d.Parent]
		}
		seen[d.Name] = true
		island := []*draft{d}
		for i := 0; i < len(island); i++ {
			for _, peer := range peers[island[i].Name] {
				if !seen[peer] {
					seen[peer], island = true, append(island, w.byName[peer])
				}
			}
		}
		islands = append(islands, island)
	}
	slices.SortStableFunc(islands, func(a, b []*draft) int { return len(b) - len(a) })
	remedy := "add an entry under channels, or set `topology`"
	if w.network.Topology == plan.Tree {
		remedy = "give it a parent, or add an entry under channels"
	}
	for i, island := range islands {
		if top := island[0]; i > 0 && !w.refused[top] {
			w.fail(w.at(top.Node), "node %q is unreachable from %q; %s", top.Name, islands[0][0].Name, remedy)
		}
	}
}
