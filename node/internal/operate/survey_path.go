package operate

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
)

// maxRememberedSeconds is how long a node answers surveys for one that lies beyond a metered channel.
const maxRememberedSeconds = 600

// askRemembered asks the node at the near end of a metered channel for the summary of a node beyond it.
var askRemembered = call.Method[rememberedRequest, summary]{Name: "summary.remembered"}

type rememberedRequest struct {
	Node          string  `json:"node"`
	MaxAgeSeconds float64 `json:"max_age"`
}

// A surveyPath is what a survey knows of the channels on its way to a node.
type surveyPath struct {
	channels  int
	roundTrip time.Duration
	places    chan struct{} // for the calls on the first channel

	beforeMetered string  // the node at the near end of the first metered one, if there is one
	upSeconds     float64 // how long all from there on have been up, at most maxRememberedSeconds

	file runningFile // of the node that surveys
}

// A runningFile is a network file, and when a survey first found this node running it.
type runningFile struct {
	digest string
	since  time.Time
}

// through returns the path that goes on from node over one of its channels.
func (p surveyPath) through(node string, e end, metered bool) surveyPath {
	if p.channels == 0 {
		p.places = make(chan struct{}, channelCalls)
	}
	p.channels++
	p.roundTrip += time.Duration(e.RTTSeconds * float64(time.Second))
	if p.beforeMetered == "" && metered {
		p.beforeMetered, p.upSeconds = node, maxRememberedSeconds
	}
	p.upSeconds = min(p.upSeconds, e.SinceSeconds)
	return p
}

// ask returns the summary of the node at the end of the path. It is never from before a channel's latest outage.
func (p surveyPath) ask(ctx context.Context, calls *call.Exchange, node string) (summary, error) {
	if p.beforeMetered != "" {
		answer, err := askRemembered.Call(ctx, calls.To(p.beforeMetered), rememberedRequest{node, p.upSeconds})
		// A new file may have reached that node since. The longer ago it came here, the more seldom that is checked.
		if maxAge := time.Since(p.file.since).Seconds() / 2; answer.File.Digest != p.file.digest && answer.AgeSeconds > maxAge {
			answer, err = askRemembered.Call(ctx, calls.To(p.beforeMetered), rememberedRequest{node, maxAge})
		}
		if !errors.Is(err, fault.NotFound) { // which is what an earlier release answers
			return answer, err
		}
	}
	return askSummary.Call(ctx, calls.To(node), call.None{})
}

// rememberedSummaries are what this node last heard from beyond its metered channels.
type rememberedSummaries struct {
	calls *call.Exchange

	mu     sync.Mutex // guards byNode
	byNode map[string]rememberedSummary
}

type rememberedSummary struct {
	summary
	at time.Time
}

func (r *rememberedSummaries) answer(ctx context.Context, _ call.Caller, request rememberedRequest) (summary, error) {
	r.mu.Lock()
	known, ok := r.byNode[request.Node]
	r.mu.Unlock()
	if age := time.Since(known.at).Seconds(); ok && age < min(request.MaxAgeSeconds, maxRememberedSeconds) {
		return known.aged(age), nil
	}
	fresh, err := askSummary.Call(ctx, r.calls.To(request.Node), call.None{})
	if err == nil {
		r.mu.Lock()
		r.byNode[request.Node] = rememberedSummary{fresh, time.Now()}
		r.mu.Unlock()
	}
	return fresh, err
}

// aged returns the summary as it stands some time later, if nothing has changed.
func (s summary) aged(seconds float64) summary {
	s.AgeSeconds, s.Ends = seconds, maps.Clone(s.Ends)
	for peer, e := range s.Ends {
		e.SinceSeconds += seconds
		s.Ends[peer] = e
	}
	return s
}
