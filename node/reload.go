package node

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
)

// reload applies the network file and the certificates as they are now, or changes nothing.
func (n *instance) reload() error {
	err := n.rollout.Reload()
	n.refusedReload.Store(&err)
	if err != nil {
		return err
	}
	return n.lead.reloaded(n.rollout.OwnFile())
}

// reloadProblems reports a refused reload until one succeeds. The same file may keep the node from starting again.
func (n *instance) reloadProblems() []admin.Problem {
	refusal := n.refusedReload.Load()
	if refusal == nil || *refusal == nil {
		return nil
	}
	first, _, _ := strings.Cut((*refusal).Error(), "\n")
	return []admin.Problem{{
		What:   fmt.Sprintf("The last reload was refused, so the node runs its network file as it was before: %s.", strings.TrimSuffix(first, ".")),
		Remedy: "Correct that, and run `postroad reload`.",
	}}
}

// apply makes the node run a network, or changes nothing.
func (n *instance) apply(network *plan.Network) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return fault.New(fault.Closed, "node %s has stopped", n.name)
	}
	before := n.router.View().Network
	if err := n.lead.checkReload(before, network, n.name); err != nil {
		return err
	}
	network, err := n.lead.localize(network)
	if err != nil {
		return err
	}
	identity, err := n.checkReload(before, network)
	if err != nil {
		return err
	}
	if err := n.channels.Listen(network.Node(n.name).Listen); err != nil {
		return err
	}
	if err := n.listeners.bind(network.Node(n.name)); err != nil {
		return errors.Join(err, n.channels.Listen(before.Node(n.name).Listen))
	}

	if identity != nil {
		n.identity.Adopt(identity)
	}
	n.router.Reload(network)
	n.broker.Reload(network)
	for _, u := range n.units.All() {
		u.Reconfigure()
	}
	n.channels.Reload(network)
	n.spreader.Changed()
	n.sessions.Reload()
	n.listeners.serve()
	n.folders.apply(network.Node(n.name))
	return nil
}

func (n *instance) reloadForClient() error {
	if err := n.reload(); err != nil {
		return fault.New(fault.Invalid, "nothing was reloaded: %v", err)
	}
	return nil
}

// checkReload refuses what only a restart can change, and loads the certificates.
func (n *instance) checkReload(before, after *plan.Network) (*pki.Identity, error) {
	name := n.name
	was, now := before.Node(name), after.Node(name)
	if now == nil {
		return nil, fmt.Errorf("%s no longer has node %s; to retire the node, stop it", after.File, name)
	}
	for _, key := range []struct {
		name    string
		changed bool
	}{
		{"network", before.Name != after.Name}, {"data", was.DataDir != now.DataDir},
		{"tls", n.identity == nil && now.TLS != nil}, {"channels", n.identity == nil && needsIdentity(after, now)},
	} {
		if key.changed {
			return nil, fmt.Errorf("`%s` of node %s has changed, which a reload cannot apply; restart the node", key.name, name)
		}
	}
	for _, node := range after.Nodes {
		if err := node.CheckUnitsKept(before.Node(node.Name)); err != nil {
			return nil, err
		}
	}
	if err := n.channels.Check(after); err != nil || n.identity == nil {
		return nil, err
	}
	return pki.Load(after, name)
}

// watchCertificate warns once a day about a certificate that is near its end.
func (n *instance) watchCertificate(ctx context.Context) {
	for n.identity != nil {
		for _, warning := range []string{n.identity.Warning(time.Now()), n.identity.ListenerWarning(time.Now())} {
			if warning != "" {
				n.events.Record(event.Event{Kind: event.Certificate, Text: warning})
			}
		}
		if !wake.Sleep(ctx, 24*time.Hour) {
			return
		}
	}
}
