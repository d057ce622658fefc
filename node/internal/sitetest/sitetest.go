// Package sitetest gives tests the routing and the stores of one node, without channels.
package sitetest

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/cluster"
	"github.com/postroad-mq/postroad/node/internal/events"
	"github.com/postroad-mq/postroad/node/internal/linkstate"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/psbroker"
	"github.com/postroad-mq/postroad/queue"
)

// A Site is one node whose neighbours never answer. Its messages are on disk.
type Site struct {
	Links    *linkstate.State
	Clusters *cluster.Balancer
	Router   *router.Router
	Units    *units.Set
	Broker   *psbroker.Broker // not started
	Events   *events.Recorder
	Log      *slog.Logger

	t *testing.T
}

// Load returns the meaning of a network file's text.
func Load(t testing.TB, text string) *plan.Network {
	t.Helper()
	file := filepath.Join(t.TempDir(), "network.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	network, err := config.Load(file)
	if err != nil {
		t.Fatal(err)
	}
	return plan.Open(network)
}

// New returns the node self of a network file's text, until the test ends.
func New(t *testing.T, text, self string) *Site {
	t.Helper()
	s := &Site{t: t, Links: linkstate.New(Load(t, text), self, 1), Log: slog.New(slog.DiscardHandler)}
	dir := t.TempDir()
	s.Events = events.New(self, s.Log)
	s.Units = units.New(queue.Options{Node: self, Host: host{s}, Log: s.Log}, func(unit string) string { return filepath.Join(dir, unit) })
	t.Cleanup(func() { s.must(s.Units.Close()) })
	calls := call.NewExchange(self, host{s}, s.Links)
	s.Clusters = cluster.NewBalancer(s.Links, s.Units, calls)
	s.Router = router.New(s.Links, s.Clusters)
	s.Broker = psbroker.New(psbroker.Options{Network: s.Router.View().Network, Self: self, Units: s.Units, Calls: calls, Record: s.Events.Record})
	t.Cleanup(s.Broker.Close)
	return s
}

func (s *Site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// Put stores a message from origin for an address, where the router places it. Its id is also its body.
func (s *Site) Put(address, origin, id string) {
	s.t.Helper()
	to, err := s.Router.View().Destination(address)
	s.must(err)
	h := message.Header{ID: id, Origin: origin, Size: int64(len(id)), PutAt: time.Now()}
	record, err := message.Encode(&h, []byte(id))
	s.must(err)
	u, err := s.Units.Get(to.Unit)
	s.must(err)
	s.must(u.UpdateWait(s.t.Context(), func(tx *queue.Tx) error {
		tx.Append(s.Router.Place(tx, &to, &h), &message.Entry{Record: record}, &h)
		return nil
	}))
}

// Expect checks how many messages each queue holds, written as "orders=1" or "orders@hq/hq=2" for the next hop hq.
func (s *Site) Expect(want ...string) {
	s.t.Helper()
	var got []string
	s.Units.EachQueue(func(tx *queue.ReadTx, q *queue.Queue) {
		if n := tx.Stats(q).Messages; n > 0 {
			got = append(got, fmt.Sprintf("%s=%d", strings.TrimSuffix(q.Name().Queue+"/"+q.Name().Via, "/"), n))
		}
	})
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		s.t.Fatalf("the queues hold %v, want %v", got, want)
	}
}

// host is a queue.Host and call.Channels.
type host struct{ site *Site }

func (h host) Limits(unit string) queue.Limits      { return h.site.Router.View().Limits(unit) }
func (h host) Policy(name queue.Name) queue.Policy  { return h.site.Router.View().Policy(name) }
func (h host) Route(*queue.Tx, string) *queue.Queue { return nil }
func (h host) Sendable(*queue.Flow)                 {}
func (h host) Event(e event.Event)                  { h.site.Events.Record(e) }
func (h host) Connect(context.Context, string)      {}

func (h host) Call(_ context.Context, peer, _ string, _ []byte) ([]byte, error) {
	return nil, fault.New(fault.Closed, "the channel to %s is not up", peer)
}
