package config

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
)

// checkFolders refuses the inboxes and outboxes of a network that could never work.
func (p *parser) checkFolders(n *plan.Network) {
	for _, t := range n.Topics {
		if t.Outbox != nil && !p.refused[t.Outbox] {
			p.checkTopicOutbox(n, t)
		}
	}
	loops := loopFinder{network: n, state: map[*plan.Outbox]visit{}}
	for _, node := range n.Nodes {
		for _, q := range node.Queues {
			if q.Inbox != nil {
				p.checkInbox(node, q.Inbox)
			}
		}
		outboxes := node.Outboxes()
		for i := range outboxes {
			if !p.checkOutbox(n, node, outboxes, i) {
				continue
			}
			if loop := loops.from(node, outboxes[i]); loop != nil {
				p.fail(p.at(&outboxes[i].Dir), "files from this outbox would go round for ever, through the inbox of %s; "+
					"use separate folders", strings.Join(loop, " and that of "))
			}
		}
	}
}

func (p *parser) checkInbox(node *plan.Node, in *plan.Inbox) {
	switch {
	case p.source[&in.Dir] == nil && !p.refused[in]:
		p.fail(p.at(in), "an inbox needs `dir`")
	case len(in.Exec) > 0 && strings.TrimSpace(in.Exec[0]) == "" && !p.refused[&in.Exec[0]]:
		p.fail(p.at(&in.Exec), "exec must begin with a program, like [./load.sh]")
	case in.Replace && in.Dir != "" && slices.ContainsFunc(p.ownPaths(node, in), func(own string) bool { return folder.Within(own, in.Dir) }):
		p.fail(p.at(&in.Dir), "this inbox holds the node's data, keys, network file or command, which an arriving file could replace; "+
			"use a folder of its own")
	}
}

// ownPaths returns what a node depends on, with the program of an inbox if one is given.
func (p *parser) ownPaths(node *plan.Node, in *plan.Inbox) []string {
	paths := []string{node.DataDir, node.PKIDir, p.file.network.File}
	if in != nil && len(in.Exec) > 0 {
		paths = append(paths, in.Exec[0])
	}
	return paths
}

// checkOutbox holds one of a node's outboxes against the node's other folders, and reports whether it passed.
func (p *parser) checkOutbox(n *plan.Network, node *plan.Node, all []plan.NodeOutbox, i int) bool {
	o := all[i]
	at := p.at(&o.Dir, o.Outbox)
	if o.Receipt != "" && !p.refused[&o.Receipt] {
		if d, ok := p.resolve(n, node.Name, o.Receipt, p.at(&o.Receipt)); ok && d.Address.Queue != plan.SysReplies && strings.HasPrefix(d.Address.Queue, "sys.") {
			p.fail(p.at(&o.Receipt), "%s takes no receipts; name another queue", d.Address)
		}
	}
	same := slices.IndexFunc(all[:i], func(other plan.NodeOutbox) bool { return other.Dir == o.Dir })
	archived := slices.IndexFunc(all, func(other plan.NodeOutbox) bool { return o.Archive != "" && folder.Within(other.Dir, o.Archive) })
	q := node.Queue(o.Queue)
	switch {
	case o.Dir == "":
		if !p.refused[&o.Dir] && !p.refused[o.Outbox] {
			p.fail(at, "an outbox needs `dir`")
		}
	case same >= 0 && o.Queue != "":
		p.fail(at, "the queues %q and %q have the same outbox; give each its own folder", all[same].Queue, o.Queue)
	case same >= 0:
		p.fail(at, "%s and %s have the same outbox; give each its own folder", all[same].Name(), o.Name())
	case o.Topic != "" && slices.ContainsFunc(all[:i], func(other plan.NodeOutbox) bool { return other.Topic == o.Topic }):
		p.fail(at, "%s has another outbox on this node; keep one", o.Name())
	case q != nil && q.Inbox != nil && folder.Within(q.Inbox.Dir, o.Dir):
		p.fail(at, "the inbox of %q lies in its outbox, so each file would go round for ever; use separate folders", q.Name)
	case slices.ContainsFunc(p.ownPaths(node, nil), func(own string) bool { return folder.Within(own, o.Dir) }):
		p.fail(at, "this outbox holds the node's data, keys or network file, which it would send and remove; use a folder of its own")
	case archived >= 0:
		p.fail(p.at(&o.Archive), "the outbox of %s lies in this archive, so files could be sent again; use a folder of its own", all[archived].Name())
	default:
		return true
	}
	return false
}

func (p *parser) checkTopicOutbox(n *plan.Network, t *plan.Topic) {
	o := t.Outbox
	if o.Node == "" || o.Topic == "" || p.refused[&o.Node] || p.refused[&o.Topic] {
		return
	}
	if _, err := n.FindNode(o.Node); err != nil {
		p.fail(p.at(&o.Node), "%v", err)
	} else if err := names.CheckTopic(o.Topic, n.StrictNames); err != nil {
		p.fail(p.at(&o.Topic), "%v", err)
	} else if t.Match != "" && !names.MatchTopic(t.Match, o.Topic) {
		p.fail(p.at(&o.Topic), "%q does not match %q; move the outbox to the entry of its topic", o.Topic, t.Match)
	} else if !n.MatchNode(n.Topic(o.Topic).PublishFrom, o.Node) {
		p.fail(p.at(&o.Node), "%s may not publish on %q; add it to publish_from", o.Node, o.Topic)
	}
}

// A loopFinder follows files from an outbox to the inboxes that they land in, and on to the outboxes that take them
// from there. It follows only what every file does, so it refuses no use that can work.
type loopFinder struct {
	network *plan.Network
	state   map[*plan.Outbox]visit
}

type visit int

const (
	onPath visit = iota + 1
	finished
)

// from returns the queues on a way from o into a loop that has not been reported yet, or nil.
func (f *loopFinder) from(node *plan.Node, o plan.NodeOutbox) []string {
	switch f.state[o.Outbox] {
	case onPath:
		return []string{}
	case finished:
		return nil
	}
	f.state[o.Outbox] = onPath
	defer func() { f.state[o.Outbox] = finished }()
	for _, to := range f.destinations(node, o) {
		q, at := f.network.Queue(to), f.network.Node(to.Node)
		if q == nil || q.Inbox == nil || q.Inbox.Dir == "" {
			continue
		}
		if next, ok := outboxFedBy(at, q.Inbox, node.Name); ok {
			if rest := f.from(at, next); rest != nil {
				return append([]string{to.String()}, rest...)
			}
		}
	}
	return nil
}

// destinations returns the local queues that an outbox's files and their receipts reach.
func (f *loopFinder) destinations(node *plan.Node, o plan.NodeOutbox) (queues []plan.Address) {
	add := func(at *plan.Node, address string) {
		if d, err := f.network.Resolve(at.Name, address); err == nil && d.Cluster == nil {
			queues = append(queues, d.Address)
		}
	}
	if o.Receipt != "" {
		add(node, o.Receipt)
	}
	if o.Topic == "" {
		add(node, o.Queue)
		return queues
	}
	for _, at := range f.network.Nodes {
		for _, s := range at.Subscriptions {
			if names.MatchTopic(s.Topic, o.Topic) {
				add(at, s.To)
			}
		}
	}
	return queues
}

// outboxFedBy returns the outbox that sends on whatever an inbox lands from origin: the innermost one around it.
func outboxFedBy(node *plan.Node, in *plan.Inbox, origin string) (fed plan.NodeOutbox, ok bool) {
	landsIn := filepath.Join(in.Dir, filepath.FromSlash(path.Dir(strings.ReplaceAll(in.Path, "{origin}", origin))))
	for _, o := range node.Outboxes() {
		if o.Dir != "" && folder.Within(landsIn, o.Dir) && (!ok || len(o.Dir) > len(fed.Dir)) {
			fed, ok = o, true
		}
	}
	if !ok || fed.ReadySuffix != "" {
		return fed, false
	}
	for dir := landsIn; len(dir) > len(fed.Dir); dir = filepath.Dir(dir) {
		if slices.Contains(fed.Foreign, dir) || folder.MatchesAny(fed.Ignore, filepath.Base(dir)) {
			return fed, false
		}
	}
	return fed, !folder.MatchesAny(fed.Ignore, path.Base(in.Path))
}
