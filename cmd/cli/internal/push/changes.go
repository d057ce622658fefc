package push

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/revision"
)

// A changeList gathers sentences, each with the nodes that it is about. What is said of many nodes is said once.
type changeList struct {
	order []string
	nodes map[string][]string
}

// add notes a change. node is empty for one that concerns the whole network.
func (l *changeList) add(node, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	nodes, seen := l.nodes[text]
	if !seen {
		l.order = append(l.order, text)
	}
	if node != "" {
		nodes = append(nodes, node)
	}
	l.nodes[text] = nodes
}

func (l *changeList) sentences() []string {
	all := []string{}
	for _, text := range l.order {
		if nodes := l.nodes[text]; len(nodes) > 0 {
			text += " " + someNodes(nodes)
		}
		all = append(all, text+".")
	}
	return all
}

// someNodes writes "1 node (a)" or "12 nodes (a, b, c and 9 more)".
func someNodes(nodes []string) string {
	const few = 3
	switch {
	case len(nodes) == 1:
		return "1 node (" + nodes[0] + ")"
	case len(nodes) <= few+1:
		return fmt.Sprintf("%d nodes (%s)", len(nodes), strings.Join(nodes, ", "))
	}
	return fmt.Sprintf("%d nodes (%s and %d more)", len(nodes), strings.Join(nodes[:few], ", "), len(nodes)-few)
}

// changes says in plain words what the revision does. It is empty if there is no reason to push.
func (d *draft) changes() []string {
	l := &changeList{nodes: map[string][]string{}}
	compared := map[*plan.Network]bool{}
	for _, name := range d.targets {
		before := d.before(name)
		if !compared[before] {
			compared[before] = true
			l.network(before, d.network)
		}
		l.node(before, d.network, name)
	}
	if len(l.order) == 0 {
		for before := range compared {
			if before.Digest != d.network.Digest {
				l.add("", "Change what these nodes know of other nodes")
			} else if !bytes.Equal(before.Text, d.network.Text) {
				l.add("", "Change only comments or the layout of the file")
			}
		}
	}
	d.certificateChanges(l)
	for _, name := range d.targets {
		switch r := d.reports[name]; {
		case r.State == revision.Drifted:
			l.add(name, "Replace the locally edited file at")
		case r.State == revision.Refused || r.State == revision.RolledBack:
			l.add(name, "Try again at")
		case d.previous != nil && d.previous.FileFor(name).Serial == 0 && d.before(name).Node(name) != nil:
			l.add(name, "Replace the site's own file at")
		}
	}
	return l.sentences()
}

func (l *changeList) network(before, after *plan.Network) {
	for _, name := range before.NodeNames() {
		if after.Node(name) == nil {
			l.add(name, "Remove")
		}
	}
	for _, change := range changedKeys(before, after, "PKIDir", "Revoked", "Units", "Nodes", "Channels", "Clusters", "Topics", "Users") {
		l.add("", "%s", change.of(""))
	}
	compare(l, "", "unit", before.Units, after.Units, func(u *plan.Unit) string { return u.Name })
	compare(l, "", "the topic entry", before.Topics, after.Topics, func(t *plan.Topic) string { return t.Match })
	compare(l, "", "user", before.Users, after.Users, func(u *plan.User) string { return u.Name })
	compare(l, "", "cluster", before.Clusters, after.Clusters, func(c *plan.Cluster) string { return c.Name }, "Members", "Unit")
	for _, c := range after.Clusters {
		if old := before.Cluster(c.Name); old != nil {
			compare(l, "", "member", pointers(old.Members), pointers(c.Members), func(m *plan.Member) string { return m.Queue.String() + " of cluster " + c.Name })
		}
	}
}

func (l *changeList) node(before, after *plan.Network, name string) {
	was, now := before.Node(name), after.Node(name)
	if was == nil {
		l.add(name, "Add")
		return
	}
	for _, change := range changedKeys(was, now, "Queues") {
		if change.key != "advertise" || now.Advertise != now.Listen {
			l.add(name, "%s at", change.of(""))
		}
	}
	compare(l, name, "queue", was.Queues, now.Queues, func(q *plan.Queue) string { return q.Name })
	dialled := func(network *plan.Network) []*plan.Channel {
		return slices.DeleteFunc(slices.Clone(network.ChannelsOf(name)), func(c *plan.Channel) bool { return c.From != name })
	}
	compare(l, name, "the channel to", dialled(before), dialled(after), func(c *plan.Channel) string { return c.To }, "BackLines")
}

// compare notes the items that a list has gained, lost or changed. node is empty for a list of the whole network.
func compare[T any](l *changeList, node, kind string, before, after []*T, name func(*T) string, skip ...string) {
	at := ""
	if node != "" {
		at = " at"
	}
	old := map[string]*T{}
	for _, item := range before {
		old[name(item)] = item
	}
	for _, item := range after {
		was := old[name(item)]
		delete(old, name(item))
		if was == nil {
			l.add(node, "Add %s %s%s", kind, name(item), at)
			continue
		}
		for _, change := range changedKeys(was, item, skip...) {
			l.add(node, "%s%s", change.of(kind+" "+name(item)), at)
		}
	}
	for _, item := range before {
		if old[name(item)] != nil {
			l.add(node, "Remove %s %s%s", kind, name(item), at)
		}
	}
}

func pointers[T any](list []T) (all []*T) {
	for i := range list {
		all = append(all, &list[i])
	}
	return all
}

// A keyChange is one setting that differs. from and to are empty if it is too long, or too secret, to show.
type keyChange struct{ key, from, to string }

func (c keyChange) of(owner string) string {
	if owner != "" {
		owner = " of " + owner
	}
	if c.to == "" {
		return fmt.Sprintf("Change `%s`%s", c.key, owner)
	}
	return fmt.Sprintf("Change `%s`%s from %s to %s", c.key, owner, c.from, c.to)
}

// keyNames has the fields of package plan whose key is not their name in lower case. Their values are not shown.
var keyNames = map[string]string{
	"PasswordHash": "password_hash", "DeadLetterExpired": "on_expiry", "DropOldest": "when_full", "StrictNames": "naming",
	"OnDemand": "mode", "QueueDefaults": "defaults", "ZeroMQ": "zeromq",
}

// changedKeys compares two settings of package plan field by field, so that it needs no list of the keys.
func changedKeys[T any](before, after *T, skip ...string) (changes []keyChange) {
	was, now := reflect.ValueOf(before).Elem(), reflect.ValueOf(after).Elem()
	for i := range was.NumField() {
		field := was.Type().Field(i)
		if !field.IsExported() || field.Tag.Get("json") == "-" || slices.Contains(skip, field.Name) ||
			reflect.DeepEqual(was.Field(i).Interface(), now.Field(i).Interface()) {
			continue
		}
		if key, renamed := keyNames[field.Name]; renamed {
			changes = append(changes, keyChange{key: key})
		} else {
			changes = append(changes, keyChange{snakeCase(field.Name), show(was.Field(i)), show(now.Field(i))})
		}
	}
	return changes
}

func snakeCase(name string) string {
	var key strings.Builder
	for i, r := range name {
		if i > 0 && unicode.IsUpper(r) && unicode.IsLower(rune(name[i-1])) {
			key.WriteByte('_')
		}
		key.WriteRune(unicode.ToLower(r))
	}
	return key.String()
}

// show writes a short value much as the file does, and returns "" for any other.
func show(value reflect.Value) string {
	var text string
	switch v := value.Interface().(type) {
	case plan.Bandwidth:
		text = "unlimited"
		if v != plan.NoCap {
			text = names.FormatBandwidth(int64(v))
		}
	case []plan.Line:
		var addresses []string
		for _, line := range v {
			addresses = append(addresses, line.Address)
		}
		text = "[" + strings.Join(addresses, ", ") + "]"
	case []string:
		text = "[" + strings.Join(v, ", ") + "]"
	case string, bool, int, int64, float64, time.Duration, plan.Address, plan.Policy, plan.Transport, plan.Topology:
		text = fmt.Sprint(v)
	default:
		return ""
	}
	if text == "" {
		return "none"
	}
	return text
}

// certificateChanges notes what concerns every node, whatever --to says.
func (d *draft) certificateChanges(l *changeList) {
	revoked := d.files[0].Revoked
	if d.previous != nil {
		revoked = d.previous.Revoked
		for _, ca := range d.public.Authorities {
			if !slices.ContainsFunc(d.previous.Authorities, func(der []byte) bool { return bytes.Equal(der, ca.Raw) }) {
				l.add("", "Trust a new CA")
			}
		}
		for _, der := range d.previous.Authorities {
			if !slices.ContainsFunc(d.public.Authorities, func(ca *x509.Certificate) bool { return bytes.Equal(der, ca.Raw) }) {
				l.add("", "Stop trusting an old CA")
			}
		}
	}
	for _, serial := range d.network.Revoked {
		if !slices.Contains(revoked, serial) {
			l.add("", "Revoke the certificate with the serial number %s", serial)
		}
	}
	for _, serial := range revoked {
		if !slices.Contains(d.network.Revoked, serial) {
			l.add("", "Accept the revoked certificate with the serial number %s again", serial)
		}
	}
	for _, node := range d.network.Nodes {
		switch own, pushed := d.public.Nodes[node.Name], d.pushedCertificate(node.Name); {
		case pki.LacksCertificate(node):
			l.add(node.Name, "Make a key and a certificate for")
		case own == nil && pushed != nil:
			l.add(node.Name, "Lock out")
		case own == nil || d.previous == nil || own.Equal(pushed):
		case pushed != nil && pki.SameKey(own, pushed):
			l.add(node.Name, "Renew the certificate of")
		default:
			l.add(node.Name, "Expect a new key, which only a bundle can bring, at")
		}
	}
}
