package channel

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/channel/internal/link"
	"github.com/postroad-mq/postroad/channel/internal/pack"
	"github.com/postroad-mq/postroad/internal/plan"
)

// A visit is a short link on which a node whose certificate has expired asks for a new one. After the hellos it carries
// only requests to Options.AnswerVisitor and their replies, one control frame each. It never becomes a session.

const (
	// visitServerName marks a visit in the TLS handshake, so that no other link gets by with an expired certificate.
	visitServerName = "visit.postroad.invalid"
	// visitPrefix marks one in link.Target.Peer. No node's name has a space.
	visitPrefix = "visit "

	visitFrameTimeout = 30 * time.Second
	maxVisitTime      = time.Hour
)

func (m *Manager) clientTLS(target string) *tls.Config {
	peer, visiting := strings.CutPrefix(target, visitPrefix)
	config := m.opts.Identity.DialConfig(peer)
	if visiting {
		config.ServerName = visitServerName
	}
	return config
}

// admitsVisitor reports whether a handshake is a visit's, with a certificate whose only fault may be that it has expired.
func (m *Manager) admitsVisitor(state tls.ConnectionState) bool {
	if state.ServerName != visitServerName || m.network.Load().ManagedFrom == "" || len(state.PeerCertificates) == 0 {
		return false
	}
	_, err := m.opts.Identity.Verify(state.PeerCertificates, state.PeerCertificates[0].NotAfter)
	return err == nil
}

// Visit dials a neighbour, and lets talk send it requests. Each request and reply may have 32 KiB.
func (m *Manager) Visit(ctx context.Context, peer string, talk func(ask func(request []byte) ([]byte, error)) error) (err error) {
	channel := m.network.Load().Channel(m.opts.Self, peer)
	if channel == nil {
		return errNotUp(peer)
	}
	var l *link.Link
	for _, line := range channel.LinesFrom(m.opts.Self) {
		l, err = m.endpoint.Load().Dial(ctx, link.Target{
			Peer: visitPrefix + peer, Address: line.Address, Transport: link.Transport(channel.Transport), MaxStripes: 1, Meter: m.meterOf(peer),
		})
		if err == nil {
			break
		}
	}
	if l == nil {
		return errors.Join(errNotUp(peer), err)
	}
	defer l.Close("the visit is over")
	v, err := m.beginVisit(ctx, l, channel)
	if err != nil {
		return err
	}
	return talk(func(request []byte) ([]byte, error) {
		v.send(request)
		return v.receive(ctx)
	})
}

// hostVisit answers a neighbour's visit until it ends.
func (p *peer) hostVisit(l *link.Link) error {
	m, channel := p.manager, p.channel.Load()
	if channel == nil || p.paused.Load() || m.opts.AnswerVisitor == nil {
		return fmt.Errorf("%s takes no visit from %s now", m.opts.Self, p.name)
	}
	ctx, cancel := context.WithTimeout(m.ctx, maxVisitTime)
	defer cancel()
	v, err := m.beginVisit(ctx, l, channel)
	if err != nil {
		return err
	}
	for {
		request, err := v.receive(ctx)
		if err != nil {
			return err
		}
		reply, err := m.opts.AnswerVisitor(l.PeerCertificate(), request)
		if err != nil {
			m.reportRefusal(p.name, err)
			return err
		}
		v.send(reply)
	}
}

type visit struct{ *handshake }

// beginVisit exchanges hellos, so that the channel's extra cipher covers the visit too.
func (m *Manager) beginVisit(ctx context.Context, l *link.Link, channel *plan.Channel) (visit, error) {
	ours := m.newHello(channel, "")
	ours.send(l)
	theirs, err := awaitHello(ctx, l)
	if err != nil {
		return visit{}, err
	}
	h, err := m.negotiate(exchange{link: l, channel: channel, ours: ours, theirs: theirs})
	return visit{h}, err
}

func (v visit) send(data []byte) {
	pack.Borrow(func(buf []byte) { v.link.SendControl(v.out.Pack(append(buf, data...))) })
}

func (v visit) receive(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, visitFrameTimeout)
	defer cancel()
	select {
	case f := <-v.link.Control():
		data, err := v.in.Unpack(f.Data, link.MaxControlBytes)
		return slices.Clone(data), err
	case <-v.link.Done():
		return nil, v.link.Err()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
