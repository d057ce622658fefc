package operate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/linkstate"
)

const (
	surveyCalls  = 512 // at once
	channelCalls = 32  // at once on one channel: half of what it serves
	// A node has answerTimeout to answer, and so many round trips of the way to it.
	answerTimeout     = 2 * time.Second
	roundTripsAllowed = 3

	surveyTimeout = 10 * time.Second
	maxRateGap    = time.Minute

	maxSummaryProblems = 20
	maxSummaryQueues   = 5
)

var askSummary = call.Method[call.None, summary]{Name: "summary"}

// A summary is one node's answer to a survey.
type summary struct {
	admin.Holdings
	File         fileVersion     `json:"file,omitzero"`
	Problems     []admin.Problem `json:"problems,omitempty"`
	MoreProblems int             `json:"more_problems,omitempty"`
	Ends         map[string]end  `json:"ends,omitempty"` // by peer
	AgeSeconds   float64         `json:"age,omitempty"`  // if another node has answered from memory
}

// isOfFirstRelease reports whether the node neither says which file it runs, nor knows --at.
func (s *summary) isOfFirstRelease() bool { return s.File.Digest == "" }

// An end is a channel as one of its two nodes sees it.
type end struct {
	State         string        `json:"state"`
	SinceSeconds  float64       `json:"since"`
	Overdue       bool          `json:"overdue,omitempty"` // the peer has stopped calling
	PausedByPeer  bool          `json:"paused_by_peer,omitempty"`
	Transport     string        `json:"transport,omitempty"`
	RTTSeconds    float64       `json:"rtt,omitempty"`
	LastError     string        `json:"error,omitempty"`
	SentBytes     int64         `json:"sent,omitempty"`
	ReceivedBytes int64         `json:"received,omitempty"`
	Backlog       admin.Backlog `json:"backlog,omitzero"`
}

func summarize(status admin.Status) summary {
	s := summary{Problems: status.Problems[:min(len(status.Problems), maxSummaryProblems)], Ends: map[string]end{}}
	s.Version, s.UptimeSeconds, s.MoreProblems = status.Version, status.UptimeSeconds, len(status.Problems)-len(s.Problems)
	s.Replicas = status.Replicas
	backlogs := map[string]admin.Backlog{}
	for _, q := range status.Queues {
		switch {
		case q.Messages == 0 || q.Name == plan.SysEvents:
			continue
		case q.Kind == kindSend:
			s.Waiting += q.Messages
			b := backlogs[q.Via]
			backlogs[q.Via] = admin.Backlog{
				Messages: b.Messages + q.Messages, Bytes: b.Bytes + q.Bytes, OldestAgeSeconds: max(b.OldestAgeSeconds, q.OldestAgeSeconds),
			}
		case q.Name == plan.DeadQueue(q.Unit):
			s.Dead += q.Messages
		default:
			s.Queued += q.Messages
		}
		s.Deepest = append(s.Deepest, q)
	}
	slices.SortStableFunc(s.Deepest, func(a, b admin.Queue) int { return cmp.Compare(b.Messages, a.Messages) })
	s.Deepest = s.Deepest[:min(len(s.Deepest), maxSummaryQueues)]
	for _, c := range status.Channels {
		e := end{State: c.State, SinceSeconds: c.SinceSeconds, SentBytes: c.SentBytes, ReceivedBytes: c.ReceivedBytes, Backlog: backlogs[c.Peer]}
		e.Overdue, e.PausedByPeer = c.MissedCalls > 0, c.PausedByPeer
		if c.State == channel.Up.String() {
			e.Transport, e.RTTSeconds = c.Transport, c.RTTSeconds
		} else if c.State == channel.Down.String() {
			e.LastError = c.LastError
		}
		s.Ends[c.Peer] = e
	}
	return s
}

// A round is what one survey heard.
type round struct {
	at       time.Time
	answers  map[string]*summary
	failures map[string]error // of the nodes that were asked in vain
	unasked  map[string]bool  // connected nodes for which no time was left
}

// A surveyor runs one survey at a time, and remembers what the next one needs.
type surveyor struct {
	links *linkstate.State
	calls *call.Exchange

	mu       sync.Mutex // held throughout a survey; guards the fields below
	latest   admin.Survey
	previous round
	seen     map[string]time.Time
	file     runningFile
}

func newSurveyor(links *linkstate.State, calls *call.Exchange, status func() admin.Status) *surveyor {
	askSummary.Handle(calls, func(context.Context, call.Caller, call.None) (summary, error) {
		s := summarize(status())
		s.File = versionOf(links.Routes().Network)
		return s, nil
	})
	askRemembered.Handle(calls, (&rememberedSummaries{calls: calls, byNode: map[string]rememberedSummary{}}).answer)
	return &surveyor{links: links, calls: calls, seen: map[string]time.Time{}}
}

func (s *surveyor) survey(ctx context.Context, _ admin.None) (admin.Survey, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.previous.at) < admin.SurveyLife {
		return s.latest, nil
	}
	routes := s.links.Routes()
	if s.file.digest != routes.Network.Digest {
		s.file = runningFile{routes.Network.Digest, time.Now()}
	}
	now := s.gather(ctx, routes.Network, routes.Self)
	if err := ctx.Err(); err != nil { // the silence is then not the nodes'
		return admin.Survey{}, err
	}
	p := surveyBuilder{network: routes.Network, self: routes.Self, routes: listRoutes(routes), round: now, seen: s.seen}
	if now.at.Sub(s.previous.at) <= maxRateGap {
		p.before = s.previous
	}
	s.latest, s.previous = p.build(), now
	return s.latest, nil
}

// gather works outwards from this node, and asks a node only once a neighbour has said that its channel is up.
// So a silent relay costs one timeout, however many nodes lie behind it.
func (s *surveyor) gather(ctx context.Context, network *plan.Network, self string) round {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	var (
		mu     sync.Mutex // guards r and asked
		wg     sync.WaitGroup
		visit  func(node string, path surveyPath)
		r      = round{answers: map[string]*summary{}, failures: map[string]error{}, unasked: map[string]bool{}}
		asked  = map[string]bool{self: true}
		places = make(chan struct{}, surveyCalls)
	)
	visit = func(node string, path surveyPath) {
		path.places <- struct{}{}
		places <- struct{}{}
		patience := answerTimeout + roundTripsAllowed*path.roundTrip
		own, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		answer, err := path.ask(own, s.calls, node)
		<-places
		<-path.places
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err == nil:
			r.answers[node] = &answer
		case ctx.Err() != nil && node != self:
			r.unasked[node] = true
		case own.Err() != nil:
			r.failures[node] = fmt.Errorf("no answer came within %s", patience.Round(100*time.Millisecond))
		default:
			r.failures[node] = err
		}
		for _, peer := range network.Neighbours(node) {
			if e := answer.Ends[peer]; !asked[peer] && e.State == channel.Up.String() {
				asked[peer] = true
				wg.Go(func() { visit(peer, path.through(node, e, network.Channel(node, peer).Metered)) })
			}
		}
	}
	visit(self, surveyPath{places: make(chan struct{}, 1), file: s.file})
	wg.Wait()
	r.at = time.Now()
	return r
}
