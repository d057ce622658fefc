package channel

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/channel/internal/link"
	"github.com/postroad-mq/postroad/channel/internal/stagger"
	"github.com/postroad-mq/postroad/internal/plan"
)

const (
	// lineHeadStart is how long a line is tried alone, before the next is tried beside it.
	lineHeadStart = 1500 * time.Millisecond
	// replicaHeadStart is the same for the lines to a node's replicas, of which only the leader's answers.
	replicaHeadStart = 20 * time.Millisecond
	// probeEvery is how often better lines than the one in use are tried.
	probeEvery = 3 * time.Second
	// dialTimeout ends a dial that has had no answer. A new one is quicker than its ever slower retransmissions.
	dialTimeout = 10 * time.Second
)

// backoff returns the pause after so many failures in a row, the first of which was outage ago.
func backoff(failures int, outage time.Duration, metered bool) time.Duration {
	limit := 2 * time.Second
	if outage > time.Minute {
		limit = 10 * time.Second
	}
	if metered { // each try is paid for
		limit = max(limit, min(outage/4, 5*time.Minute))
	}
	pause := min(50*time.Millisecond<<min(failures, 13), limit)
	return pause/2 + rand.N(pause/2)
}

// A refusal is a failed dial that reached the peer, which retries alone will not cure.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// dial returns a link to the peer on which the hellos have been exchanged.
func (m *Manager) dial(ctx context.Context, channel *plan.Channel, lines []plan.Line) (*handshake, error) {
	l, line, err := m.dialLines(ctx, channel, lines)
	if errors.Is(err, link.ErrCertificate) {
		if own := m.opts.Identity.Check(time.Now()); own != nil {
			err = fmt.Errorf("%w: %w", link.ErrCertificate, own)
		}
		return nil, refusal{err}
	} else if err != nil {
		return nil, err
	}
	ours := m.newHello(channel, line)
	ours.send(l)
	theirs, err := awaitHello(ctx, l)
	if err == nil {
		h, err := m.negotiate(exchange{link: l, dialled: true, channel: channel, ours: ours, theirs: theirs})
		if err != nil {
			l.Close(err.Error())
			return nil, refusal{err}
		}
		return h, nil
	}
	l.Close(err.Error())
	if closed, ok := errors.AsType[*link.PeerClosedError](err); ok && closed.Reason != reasonCrossed && closed.Reason != reasonStopping {
		return nil, refusal{fmt.Errorf("refused by %s: %s", ours.To, closed.Reason)}
	}
	return nil, fmt.Errorf("greet %s: %w", line, err)
}

// dialLines returns the first link that any line yields. Better lines get a head start.
func (m *Manager) dialLines(ctx context.Context, channel *plan.Channel, lines []plan.Line) (*link.Link, string, error) {
	peer := channel.Peer(m.opts.Self)
	headStart := lineHeadStart
	if m.leadToReplicas(peer, lines) {
		headStart = replicaHeadStart
	}
	l, line, err := stagger.First(ctx, lines, headStart, func(ctx context.Context, line plan.Line) (*link.Link, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		return m.endpoint.Load().Dial(ctx, link.Target{
			Peer: peer, Address: line.Address,
			Transport: link.Transport(channel.Transport), MaxStripes: int(channel.MaxStripes), Meter: m.meterOf(peer),
			Metered: channel.Metered,
		})
	}, func(late *link.Link) { late.Close("another line answered first") })
	return l, line.Address, err
}

// leadToReplicas reports whether the lines are those of the peer's replicas, so that none is better than another.
func (m *Manager) leadToReplicas(peer string, lines []plan.Line) bool {
	node := m.network.Load().Node(peer)
	return node != nil && !slices.ContainsFunc(lines, func(line plan.Line) bool {
		return !slices.ContainsFunc(node.Replicas, func(r *plan.Replica) bool { return r.Advertise == line.Address })
	})
}
