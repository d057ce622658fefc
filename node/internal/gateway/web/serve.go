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
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/accept"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/metrics"
)

const (
	maxHeaderBytes = 64 << 10
	maxHeaders     = 100

	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	stallTimeout  = time.Minute // for a body that does not move, in either direction
	stopTimeout   = time.Second // for requests to answer when the node stops
)

// A Server is the parts of the node that the listener serves.
type Server struct {
	gateway.Node
	Ops admin.Mux
	// Mounts are further handlers, by http.ServeMux pattern. They get the Host and Origin checks, but no login and no
	// deadlines. One that takes over its connection must close it and return once the request's context ends.
	Mounts map[string]http.Handler
}

// A server is a Server at work on one port.
type server struct {
	Server
	mux     *http.ServeMux
	leases  leases
	tickets tickets
	began   time.Time
	metrics http.Handler
	running sync.WaitGroup // connections and handlers
}

// connKey is the key of a request's connection in its context.
type connKey struct{}

// Serve answers requests on port, and closes that when ctx ends.
// It returns once every connection is closed and every lease has ended.
func (parts Server) Serve(ctx context.Context, port *accept.Port) {
	s := &server{Server: parts, mux: http.NewServeMux(), tickets: newTickets(), began: time.Now(), metrics: metrics.Handler(parts.Ops)}
	s.addRoutes()
	hs := &http.Server{
		Handler: s, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:    slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			s.running.Add(1)
			return context.WithValue(ctx, connKey{}, conn)
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				accept.Detach(conn)
				s.running.Done()
			}
		},
	}
	context.AfterFunc(ctx, func() { port.Close() })
	if err := hs.Serve(port); ctx.Err() == nil {
		s.Log.Error("the http listener has stopped; restart the node", "error", err)
	}
	grace, endGrace := context.WithTimeout(context.Background(), stopTimeout)
	defer endGrace()
	if hs.Shutdown(grace) != nil {
		hs.Close()
	}
	s.running.Wait()
	s.leases.close()
}

func connOf(r *http.Request) net.Conn { return r.Context().Value(connKey{}).(net.Conn) }

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.running.Add(1)
	defer s.running.Done()
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("X-Frame-Options", "DENY")
	if r.ContentLength != 0 {
		// This covers a body that no handler reads, which net/http discards before it answers.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(stallTimeout))
	}
	if err := s.checkRequest(r); err != nil {
		w.Header().Set("Connection", "close")
		writeError(w, r, err)
		return
	}
	s.mux.ServeHTTP(w, r)
}

// checkRequest refuses a request before it is routed.
func (s *server) checkRequest(r *http.Request) error {
	if err := accept.Refusal(connOf(r)); err != nil {
		return err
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
