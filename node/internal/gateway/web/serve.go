// Package web is the node's `http` listener. It translates HTTP and JSON into calls on a session, and serves the
// probes, the metrics and whatever else is mounted on it.
//
// Each request logs in and has a session of its own. The only state between requests is the leases.
package web

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/accept"
	"github.com/postroad-mq/postroad/node/internal/metrics"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	maxHeaderBytes = 64 << 10
	maxHeaders     = 100

	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	stallTimeout  = time.Minute // for a body that does not move, in either direction
	stopTimeout   = time.Second // for requests to answer when the node stops
)

// Options are the parts of the node that the listener serves.
type Options struct {
	Sessions *session.Service
	Ops      admin.Mux
	View     func() *router.View
	Log      *slog.Logger
	// Mounts are further handlers, by http.ServeMux pattern. They get the Host and Origin checks, but no login and no
	// deadlines. One that takes over its connection must close it and return once the request's context ends.
	Mounts map[string]http.Handler
}

type server struct {
	Options
	mux        *http.ServeMux
	leases     leases
	metrics    http.Handler
	jsonMemory *semaphore.Weighted

	open    atomic.Int64   // connections
	running sync.WaitGroup // connections and handlers
}

type crowdedKey struct{}

// Serve answers requests on listener, which may be a TLS listener, and closes it when ctx ends.
// It returns once every connection is closed and every lease has ended.
func Serve(ctx context.Context, listener net.Listener, opts Options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &server{Options: opts, jsonMemory: semaphore.NewWeighted(maxJSONMemory), metrics: metrics.Handler(opts.Ops)}
	s.mux = s.newMux()
	hs := &http.Server{
		Handler: s, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:    slog.NewLogLogger(opts.Log.Handler(), slog.LevelWarn),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: s.admit,
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				s.open.Add(-1)
				s.running.Done()
			}
		},
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	err := hs.Serve(listener)
	if ctx.Err() != nil {
		err = nil
	}
	cancel()
	grace, endGrace := context.WithTimeout(context.Background(), stopTimeout)
	defer endGrace()
	_ = hs.Shutdown(grace) // Close ends what is left
	hs.Close()
	s.running.Wait()
	s.leases.close()
	return err
}

func (s *server) admit(ctx context.Context, conn net.Conn) context.Context {
	s.running.Add(1)
	open := s.open.Add(1)
	if open > accept.MaxConnections+accept.MaxTurnedAway {
		conn.Close()
	}
	return context.WithValue(ctx, crowdedKey{}, open > accept.MaxConnections)
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.running.Add(1)
	defer s.running.Done()
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("X-Frame-Options", "DENY")
	if r.ContentLength != 0 {
		// This covers a body that no handler reads, which net/http discards before it answers.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(stallTimeout))
	}
	if err := s.screen(r); err != nil {
		w.Header().Set("Connection", "close")
		writeError(w, r, err)
		return
	}
	s.mux.ServeHTTP(w, r)
}

// screen refuses a request before it is routed.
func (s *server) screen(r *http.Request) error {
	if r.Context().Value(crowdedKey{}) == true {
		return fault.New(fault.Full, "the node has %d HTTP connections, which is its limit", accept.MaxConnections).
			WithRemedy("close some, or reuse them")
	}
	headers := 0
	for _, values := range r.Header {
		headers += len(values)
	}
	if headers > maxHeaders {
		return fault.New(fault.Invalid, "the request has %d headers and the limit is %d", headers, maxHeaders).
			WithRemedy("send fewer")
	}
	if err := checkHost(r.Host, s.View()); err != nil {
		return err
	}
	return checkOrigin(r)
}
