package plan

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"slices"
	"time"
)

// Inbox writes a queue's files into a folder.
type Inbox struct {
	Dir  string
	Path string // Below Dir, with slashes and folder.Placeholders.
	// Replace is `on_conflict: replace`.
	Replace     bool          `json:",omitzero"`
	FileMode    fs.FileMode   `json:",omitzero"` // 0 leaves it to the umask.
	Exec        []string      `json:",omitzero"` // A program and its arguments.
	ExecTimeout time.Duration `json:",omitzero"` // See ExecLimit.
	Shared      bool          `json:",omitzero"` // Every replica mounts the folder.
	ExecDir     string        `json:"-"`         // Where Exec runs: the folder of the network file.
}

// ExecLimit returns how long one run of the command may take.
func (i *Inbox) ExecLimit() time.Duration { return cmp.Or(i.ExecTimeout, 10*time.Minute) }

// Outbox puts the files of a folder into a queue, or publishes them.
type Outbox struct {
	Dir         string
	Settle      time.Duration
	Ignore      []string // path.Match patterns for a file's base name.
	ReadySuffix string
	Priority    int
	Archive     string `json:",omitzero"` // Where sent files go; empty if they are deleted.
	Shared      bool   `json:",omitzero"` // Every replica mounts the folder.
	Receipt     string `json:",omitzero"` // An address as typed at the node.
}

// NewOutbox returns an outbox with every default.
func NewOutbox(dir string) *Outbox {
	return &Outbox{Dir: dir, Settle: 2 * time.Second, Ignore: []string{".*", "*.tmp", "*.part"}, Priority: 4}
}

// TopicOutbox is the outbox of a topic entry.
type TopicOutbox struct {
	Outbox
	Node  string
	Topic string
}

// NodeOutbox is an outbox of either kind, with what its node needs to run it.
type NodeOutbox struct {
	*Outbox
	Queue, Topic string // One of them is set.
	Unit         string // Where its puts are stored.
	// Foreign is the node's other outboxes, its archives, data and keys, the folder of its network file, and the inbox
	// of the same queue. What lies in those is never this one's to send.
	Foreign []string
}

// Name tells the outbox from the node's others, in a sentence or a key.
func (o *NodeOutbox) Name() string {
	if o.Topic != "" {
		return "topic " + o.Topic
	}
	return o.Queue
}

// Outboxes returns those of the node's queues, and then those of topic entries that name the node.
func (n *Node) Outboxes() []NodeOutbox {
	var all []NodeOutbox
	for _, q := range n.Queues {
		if q.Outbox != nil {
			all = append(all, NodeOutbox{Outbox: q.Outbox, Queue: q.Name, Unit: q.Unit})
		}
	}
	all = append(all, n.topicOutboxes...)
	for i := range all {
		foreign := []string{n.DataDir, n.PKIDir, n.fileDir}
		if q := n.Queue(all[i].Queue); q != nil && q.Inbox != nil {
			foreign = append(foreign, q.Inbox.Dir)
		}
		for j, other := range all {
			foreign = append(foreign, other.Archive)
			if j != i {
				foreign = append(foreign, other.Dir)
			}
		}
		all[i].Foreign = slices.DeleteFunc(foreign, func(dir string) bool { return dir == "" })
	}
	return all
}

// anchorFolders makes the paths of inboxes and outboxes absolute, and gives each node its topics' outboxes.
func (n *Network) anchorFolders(anchor func(paths ...*string)) {
	for _, t := range n.Topics {
		if t.Outbox != nil && n.nodes[t.Outbox.Node] != nil {
			node := n.nodes[t.Outbox.Node]
			node.topicOutboxes = append(node.topicOutboxes,
				NodeOutbox{Outbox: &t.Outbox.Outbox, Topic: t.Outbox.Topic, Unit: n.Topic(t.Outbox.Topic).Unit})
		}
	}
	for _, node := range n.Nodes {
		if n.File != "" {
			node.fileDir = filepath.Dir(n.File)
		}
		for _, o := range node.Outboxes() {
			anchor(&o.Dir, &o.Archive)
		}
		for _, q := range node.Queues {
			if q.Inbox == nil {
				continue
			}
			anchor(&q.Inbox.Dir)
			if exec := q.Inbox.Exec; len(exec) > 0 {
				q.Inbox.ExecDir = filepath.Dir(n.File)
				if filepath.Base(exec[0]) != exec[0] { // A bare name is looked for in PATH.
					anchor(&exec[0])
				}
			}
		}
	}
}
