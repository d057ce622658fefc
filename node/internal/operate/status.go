package operate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/version"
	"github.com/postroad-mq/postroad/node/internal/linkstate"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/session"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/psbroker"
	"github.com/postroad-mq/postroad/queue"
)

// health says what the node holds, and what needs attention.
type health struct {
	router        *router.Router
	links         *linkstate.State
	units         *units.Set
	channels      *channel.Manager
	unsent        psbroker.Unsent
	sessions      *session.Service
	identity      *pki.Identity // may be nil
	started       time.Time
	otherProblems func() []admin.Problem
	replicas      func() []admin.Replica
}

// status returns the node's health, with what holds messages up listed first.
func (o *health) status() admin.Status {
	v, channels := o.router.View(), o.listChannels()
	rows := o.rows(channels)
	s := admin.Status{
		Node: o.router.Self, Network: v.Name, Version: version.String(), Ready: true, ConfigDigest: v.Digest,
		UptimeSeconds: time.Since(o.started).Seconds(), Insecure: v.Self.Insecure, Clients: o.sessions.Clients(),
		Units: o.units.Status(), Queues: queuesOf(rows), Channels: channels, Replicas: o.replicas(),
	}
	found := append(problems{}, stalledQueues(o.units)...)
	for _, u := range s.Units {
		found.ofUnit(u, v.Self.MinFreeDisk)
	}
	waiting := map[string]int64{}
	for _, r := range rows {
		waiting[r.Via] += r.Messages
		found.ofQueue(r)
	}
	for _, c := range channels {
		found.ofChannel(s.Node, c, waiting[c.Peer])
	}
	if o.identity != nil {
		s.CertExpires = o.identity.Certificate().NotAfter
		if warning := o.identity.Warning(time.Now()); warning != "" {
			found.add(false, sentence(warning), "Copy the renewed certificate to this node, and run `postroad reload`.")
		}
		if cert := o.identity.ListenerCertificate(); cert != nil {
			s.TLSCertExpires = cert.NotAfter
		}
		if warning := o.identity.ListenerWarning(time.Now()); warning != "" {
			found.add(false, sentence(warning), "Replace the files named under `tls`, and run `postroad reload`.")
		}
	}
	if s.Insecure {
		found.add(false, "`insecure: true` lets clients connect from other machines without a login or without TLS.",
			"Add `users` and `tls`, and remove it.")
	}
	found = append(found, o.otherProblems()...)
	slices.SortStableFunc(found, func(a, b admin.Problem) int { return rank(b) - rank(a) })
	s.Problems = found
	return s
}

// An on-demand peer is overdue after this many of its calls, and a little time for dialling.
const (
	overdueCalls = 3
	dialTime     = 5 * time.Second
)

// listChannels adds to each channel whether its peer has stopped calling. A peer that this node can dial needs no such
// watch: its channel goes down when a message cannot get through.
func (o *health) listChannels() []admin.Channel {
	v, channels := o.router.View(), o.channels.Status()
	for i, c := range channels {
		settings := v.Channel(v.Self.Name, c.Peer)
		if c.State != channel.Idle.String() || settings == nil || settings.Poll <= 0 || len(settings.LinesFrom(v.Self.Name)) > 0 {
			continue
		}
		if silence := time.Duration(c.SinceSeconds * float64(time.Second)); silence > overdueCalls*settings.Poll+dialTime {
			channels[i].MissedCalls = int(silence / settings.Poll)
		}
	}
	return channels
}

func rank(p admin.Problem) int {
	if p.Blocked {
		return 1
	}
	return 0
}

type problems []admin.Problem

func (p *problems) add(blocked bool, what, remedy string) {
	*p = append(*p, admin.Problem{What: what, Remedy: remedy, Blocked: blocked})
}

// addAbsent adds a problem that is the absence of another node.
func (p *problems) addAbsent(peer string, blocked bool, what, remedy string) {
	*p = append(*p, admin.Problem{What: what, Remedy: remedy, Blocked: blocked, Peer: peer})
}

// sentence makes one of an error's text. Names are case-sensitive, so only an opening article gets a capital.
func sentence(text string) string {
	if rest, ok := strings.CutPrefix(text, "the "); ok {
		text = "The " + rest
	}
	return strings.TrimSuffix(text, ".") + "."
}

func messages(n int64) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprintf("%d messages", n)
}

func (p *problems) ofUnit(u admin.Unit, minFree int64) {
	switch {
	case u.Error != "":
		p.add(true, fmt.Sprintf("Unit %s is out of service: %s.", u.Name, u.Error),
			"Check the disk. The unit reopens by itself once it can, and the other units go on working.")
	case u.UsedBytes >= u.QuotaBytes/100*int64(queue.StepPut):
		p.add(true, fmt.Sprintf("Unit %s holds %s of its %s, and refuses puts.",
			u.Name, names.FormatSize(u.UsedBytes), names.FormatSize(u.QuotaBytes)),
			"Consume or purge messages, free disk space, or raise the unit's max_bytes.")
	case u.FreeDiskBytes < 2*minFree:
		p.add(false, fmt.Sprintf("The disk of unit %s has %s left, and puts stop at %s.",
			u.Name, names.FormatSize(u.FreeDiskBytes), names.FormatSize(minFree)), "Free disk space.")
	}
}

func (p *problems) ofQueue(r *row) {
	if r.damaged > 0 {
		p.add(false, fmt.Sprintf("Damage on disk has cost %s %s.", r.Name, messages(r.damaged)),
			"Check the disk. `postroad get sys.events --peek --all --name damage` gives their numbers.")
	}
	if r.strandedAt != "" && r.Unconfirmed > 0 {
		p.add(true, fmt.Sprintf("%s has not confirmed %s in custody, and the network file no longer lets this node send to it.",
			r.Name, messages(r.Unconfirmed)),
			fmt.Sprintf("Undo that change, make dead letters of the copies with `postroad channel release %s`, "+
				"or use `postroad queue purge %s`.", r.strandedAt, r.Name))
	}
	switch {
	case r.Messages > 0 && r.Kind == kindLocal && r.Name == plan.DeadQueue(r.Unit):
		p.add(false, fmt.Sprintf("%s holds %s that could not be delivered.", r.Name, messages(r.Messages)),
			fmt.Sprintf("See why with `postroad get %s --peek --all --json`; then `postroad queue redrive %[1]s` or "+
				"`postroad queue purge %[1]s`.", r.Name))
	case r.Paused:
		p.add(r.Messages > 0, fmt.Sprintf("%s is paused and holds %s.", r.Name, messages(r.Messages)),
			fmt.Sprintf("Run `postroad queue resume %s`. After a restore, first purge what was already consumed.", r.Name))
	case r.orphaned:
		p.add(true, fmt.Sprintf("%s holds %s, but it or its next hop is no longer in the network file.", r.Name, messages(r.Messages)),
			fmt.Sprintf("Put it back in the file, or use `postroad queue move %s TO` or `postroad queue purge %[1]s`.", r.Name))
	case r.Blocked != "" && !r.byPeer:
		refusal := r.refusal
		if refusal == nil || refusal.Error() != r.Blocked {
			refusal = fault.Decode(fault.Full, r.Blocked) // the next node's, which came as text
		}
		cause, remedy := refusal.Cause, refusal.Remedy
		if r.Kind == kindSend {
			cause = fmt.Sprintf("%s cannot go on to %s: %s", messages(r.Messages), r.Name, cause)
		}
		remedy = cmp.Or(remedy, "look at the status of "+r.Via)
		p.add(true, sentence(cause), sentence(strings.ToUpper(remedy[:1])+remedy[1:]))
	}
}

func (p *problems) ofChannel(self string, c admin.Channel, waiting int64) {
	holding := ""
	if waiting > 0 {
		holding = fmt.Sprintf(", with %s waiting", messages(waiting))
	}
	since := (time.Duration(c.SinceSeconds) * time.Second).String()
	switch c.State {
	case channel.Idle.String():
		if c.MissedCalls > 0 {
			p.add(waiting > 0, fmt.Sprintf("%s has not called for %s and has missed %d calls%s.", c.Peer, since, c.MissedCalls, holding),
				fmt.Sprintf("Check that %s is running and can dial. Messages go on by themselves when it calls.", c.Peer))
		}
	case channel.Down.String():
		if c.PausedByPeer {
			p.add(waiting > 0, fmt.Sprintf("The channel to %s has been paused at %[1]s for %s%s.", c.Peer, since, holding),
				fmt.Sprintf("Only %s can open it. On its own machine, run `postroad channel resume %s --at %[1]s`.", c.Peer, self))
			return
		}
		p.addAbsent(c.Peer, waiting > 0, sentence(fmt.Sprintf("The channel to %s has been down for %s%s: %s",
			c.Peer, since, holding, cmp.Or(c.LastError, "it has not called"))),
			fmt.Sprintf("Check that %s is running and can be reached. Messages go on by themselves when it is back.", c.Peer))
	case channel.Paused.String():
		p.add(waiting > 0, fmt.Sprintf("The channel to %s is paused%s.", c.Peer, holding),
			fmt.Sprintf("Run `postroad channel resume %s`.", c.Peer))
	}
}
