package channel

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/channel/internal/link"
	"github.com/postroad-mq/postroad/internal/plan"
)

const (
	// lineHeadStart is how long a line is tried alone, before the next is tried beside it.
	lineHeadStart = 1500 * time.Millisecond
	// probeEvery is how often better lines than the one in use are tried.
	probeEvery = 3 * time.Second
	// A dial that has had no answer for this long is begun again, because its packets come ever more seldom.
	dialTimeout = 10 * time.Second
)

// backoff returns the pause after so many failures in a row, the first of which was outage ago.
func backoff(failures int, outage time.Duration) time.Duration {
	limit := 2 * time.Second
	if outage > time.Minute {
		limit = 10 * time.Second
	}
	pause := min(50*time.Millisecond<<min(failures, 10), limit)
	return pause/2 + rand.N(pause/2)
}

// A refusal is a failed dial that reached the peer, which retries alone will not cure.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// dial returns a link to the peer on which the hellos have been exchanged.
func (m *Manager) dial(ctx context.Context, channel *plan.Channel, lines []plan.Line) (*candidate, error) {
	l, line, err := m.dialLines(ctx, channel, lines)
	if errors.Is(err, link.ErrCertificate) {
		if own := m.opts.Identity.Check(time.Now()); own != nil {
			err = fmt.Errorf("%w: %w", link.ErrCertificate, own)
		}
		return nil, refusal{err}
	} else if err != nil {
		return nil, err
	}
	c := &candidate{link: l, dialled: true, channel: channel, ours: m.greeting(channel, line)}
	c.ours.send(l)
	err = c.listen(ctx)
	if err == nil {
		err = m.agree(c)
		if err == nil {
			return c, nil
		}
		l.Close(err.Error())
		return nil, refusal{err}
	}
	l.Close(err.Error())
	if closed, ok := errors.AsType[*link.PeerClosedError](err); ok && closed.Reason != reasonCrossed && closed.Reason != reasonStopping {
		return nil, refusal{fmt.Errorf("refused by %s: %s", c.ours.To, closed.Reason)}
	}
	return nil, fmt.Errorf("greet %s: %w", line, err)
}

// dialLines returns the first link that any line yields. Better lines get a head start.
func (m *Manager) dialLines(ctx context.Context, channel *plan.Channel, lines []plan.Line) (won *link.Link, line string, err error) {
	type result struct {
		link *link.Link
		line int
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, errs := make(chan result), make([]error, len(lines))
	begun, ended := 0, 0
	start := func() {
		if i := begun; i < len(lines) && won == nil {
			begun++
			go func() {
				ctx, cancel := context.WithTimeout(ctx, dialTimeout)
				defer cancel()
				l, err := m.endpoint.Dial(ctx, link.Target{
					Peer: channel.Peer(m.opts.Self), Address: lines[i].Address,
					Transport: link.Transport(channel.Transport), MaxStripes: channel.MaxStripes,
				})
				results <- result{l, i, err}
			}()
		}
	}
	for start(); ended < begun; {
		var headStart <-chan time.Time
		if begun < len(lines) {
			headStart = time.After(lineHeadStart)
		}
		select {
		case <-headStart:
			start()
		case r := <-results:
			switch ended++; {
			case r.err != nil:
				errs[r.line] = r.err
				start()
			case won == nil:
				won, line = r.link, lines[r.line].Address
				cancel()
			default:
				r.link.Close("another line answered first")
			}
		}
	}
	if won != nil {
		return won, line, nil
	}
	return nil, "", lineErrors(errs)
}

// lineErrors is the failure of every line, in one line of text.
type lineErrors []error

func (errs lineErrors) Unwrap() []error { return errs }

func (errs lineErrors) Error() string {
	texts := make([]string, len(errs))
	for i, err := range errs {
		texts[i] = err.Error()
	}
	return strings.Join(texts, "; and ")
}
