package channel

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/link"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/pki"
)

const (
	// maxPendingHellos is the most links of one peer that have been accepted and are not yet a session.
	maxPendingHellos = 8
	// A refusal is reported once in repeatRefusal, and at most maxRefusals different ones are.
	repeatRefusal = 10 * time.Minute
	maxRefusals   = 1024
)

func (m *Manager) endpointConfig(listen string) link.Config {
	return link.Config{
		Listen: listen, ResetKey: m.opts.ResetKey, OnHandshakeError: m.handshakeFailed, ServerTLS: m.serverTLS,
		ClientTLS:      m.clientTLS,
		ExpectsMetered: m.anyMetered.Load,
		MeterFor:       func(state tls.ConnectionState) *link.Meter { return m.meterOf(pki.PeerName(state)) },
	}
}

// meterOf returns the meter of a neighbour, or nil.
func (m *Manager) meterOf(name string) *link.Meter {
	if p := m.neighbour(name); p != nil {
		return &p.meter
	}
	return nil
}

// A claimError is a refused certificate, with the name that it claims.
type claimError struct {
	name string
	error
}

func (e *claimError) Unwrap() error { return e.error }

func (m *Manager) serverTLS() *tls.Config {
	config := m.opts.Identity.ServerConfig()
	verify := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := verify(state); err != nil && !m.admitsVisitor(state) {
			return &claimError{pki.PeerName(state), err}
		}
		return nil
	}
	return config
}

func (m *Manager) handshakeFailed(remote net.Addr, err error) {
	select {
	case <-m.started:
	default:
		return // it will try again
	}
	if !errors.Is(err, link.ErrCertificate) {
		m.opts.Log.Debug("an incoming connection failed", "remote", remote, "error", err)
		return
	}
	name := ""
	if claim, ok := errors.AsType[*claimError](err); ok {
		name = claim.name
	}
	m.reportRefusal(name, fmt.Errorf("a connection from %s: %w", remote, err))
}

// reportRefusal reports a connection that either side refused. name is the node that it claimed to come from, or was for.
func (m *Manager) reportRefusal(name string, err error) {
	text := frame.Line(err.Error())
	if p := m.neighbour(name); p != nil {
		p.refusal.Store(&text)
	} else {
		name = "" // a stranger can claim any name
	}
	if m.refusals.isNew(name, text, time.Now()) {
		m.opts.Host.Event(event.Event{Kind: event.PeerRefused, Peer: name, Text: text})
	}
}

// refusals remembers what has been reported, so that retries raise no further events.
type refusals struct {
	mu    sync.Mutex // guards since and seen
	since time.Time
	seen  map[refusalKey]struct{}
}

type refusalKey struct{ peer, text string }

func (r *refusals) isNew(peer, text string, now time.Time) bool {
	// Ports and times differ from one try to the next.
	key := refusalKey{peer, strings.Join(strings.FieldsFunc(text, func(c rune) bool { return c >= '0' && c <= '9' }), "")}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seen == nil || now.Sub(r.since) > repeatRefusal {
		r.since, r.seen = now, map[refusalKey]struct{}{}
	}
	if _, seen := r.seen[key]; seen || len(r.seen) >= maxRefusals {
		return false
	}
	r.seen[key] = struct{}{}
	return true
}

func (m *Manager) acceptLinks(endpoint *link.Endpoint) {
	for {
		l, err := endpoint.Accept(m.ctx)
		if err != nil {
			return
		}
		name := pki.PeerName(l.TLS())
		p := m.neighbour(name)
		switch {
		case p == nil:
			m.refuseLink(name, l, fmt.Errorf("%.128q is not a neighbour of %s in the network file that %s runs; "+
				"give it a channel there, and reload", name, m.opts.Self, m.opts.Self))
		case p.pendingHellos.Load() >= maxPendingHellos:
			m.refuseLink(name, l, fmt.Errorf("%s has %d other connections to %s that are still in their handshake", name, maxPendingHellos, m.opts.Self))
		case l.TLS().ServerName == visitServerName:
			p.pendingHellos.Add(1)
			m.running.Go(func() {
				defer p.pendingHellos.Add(-1)
				l.Close(p.hostVisit(l).Error())
			})
		default:
			p.pendingHellos.Add(1)
			m.running.Go(func() { p.receiveHello(l) })
		}
	}
}

func (m *Manager) refuseLink(name string, l *link.Link, err error) {
	l.Close(err.Error())
	m.reportRefusal(name, fmt.Errorf("refused a connection from %s: %w", l.RemoteAddr(), err))
}

// receiveHello waits for the hello of a link that the peer has dialled, and hands it to the peer's goroutine.
func (p *peer) receiveHello(l *link.Link) {
	theirs, err := awaitHello(p.manager.ctx, l)
	if err != nil {
		if errors.Is(err, frame.ErrProtocol) {
			p.manager.refuseLink(p.name, l, err)
		}
		l.Close(err.Error())
		p.pendingHellos.Add(-1)
		return
	}
	p.Post(func() {
		defer p.pendingHellos.Add(-1)
		p.admit(l, theirs)
	})
}
