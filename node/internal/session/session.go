package session

import (
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/cluster"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/psbroker"
)

// Service opens sessions on one node.
type Service struct {
	router   *router.Router
	clusters *cluster.Balancer
	units    *units.Set
	broker   *psbroker.Broker
	dir      *datadir.Dir
	gate     *admin.Gate
	log      *slog.Logger
	ids      *message.IDs
	rates    rates
	checks   *checks
	logins   *logins

	mu       sync.Mutex // guards sessions and uploads
	sessions map[*Session]struct{}
	uploads  map[string]*Upload // the resumable ones, by user and token
}

// Parts are the parts of a node that sessions use.
type Parts struct {
	Router   *router.Router
	Clusters *cluster.Balancer
	Units    *units.Set // with the stored units open
	Broker   *psbroker.Broker
	Dir      *datadir.Dir
	Gate     *admin.Gate // its operations must be complete before the first session opens
	Log      *slog.Logger
}

// NewService returns the service of a node.
func NewService(p Parts) *Service {
	return &Service{
		router: p.Router, clusters: p.Clusters, units: p.Units, broker: p.Broker, dir: p.Dir, gate: p.Gate, log: p.Log,
		ids: message.NewIDs(), logins: newLogins(), checks: startChecks(p.Router, p.Units),
		sessions: map[*Session]struct{}{}, uploads: map[string]*Upload{},
	}
}

// Close ends every session, and the service's own work.
func (s *Service) Close() {
	for _, session := range s.all() {
		session.Close()
	}
	s.checks.close()
}

// Reload closes the consumers that the router's new file no longer permits.
func (s *Service) Reload() {
	for _, session := range s.all() {
		for _, c := range session.openConsumers() {
			if c.permitted() != nil {
				c.Close()
			}
		}
	}
}

func (s *Service) all() []*Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.sessions))
}

// Clients returns the number of open sessions, leaving out the node's own.
func (s *Service) Clients() (n int) {
	for _, session := range s.all() {
		if !session.trusted {
			n++
		}
	}
	return n
}

// Info describes the node.
func (s *Service) Info() Info {
	return Info{Node: s.router.Self, Store: s.dir.Store, MaxMessageSize: s.router.View().Self.MaxMessageSize, Replicated: s.dir.Replica != ""}
}

// Trusted starts a session for the node's own work, with every permission.
func (s *Service) Trusted() *Session { return s.open(identity{trusted: true}) }

func (s *Service) open(who identity) *Session {
	session := &Session{identity: who, service: s, consumers: map[*consumer]struct{}{}, uploads: map[*Upload]struct{}{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions[session] = struct{}{}
	return session
}

// A Session is one application's connection to the node. It is safe for concurrent use.
type Session struct {
	identity
	service *Service

	mu        sync.Mutex // guards the fields below
	consumers map[*consumer]struct{}
	uploads   map[*Upload]struct{}
	closed    bool
}

var errSessionClosed = fault.New(fault.Closed, "the session is closed").WithRemedy("connect again")

// Close closes the session's consumers, and suspends its uploads.
func (s *Session) Close() {
	s.mu.Lock()
	s.closed = true
	uploads := slices.Collect(maps.Keys(s.uploads))
	s.mu.Unlock()
	for _, c := range s.openConsumers() {
		c.Close()
	}
	for _, u := range uploads {
		u.suspend()
	}
	s.service.checks.leave(s)
	s.service.mu.Lock()
	defer s.service.mu.Unlock()
	delete(s.service.sessions, s)
}

func (s *Session) openConsumers() []*consumer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.consumers))
}
