package web

import (
	_ "embed"
	"io"
	"net/http"
	"net/http/pprof"
	"reflect"
	"strings"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

//go:embed openapi.json
var openAPI []byte

// A route is one operation of openapi.json.
type route struct {
	pattern string
	query   reflect.Type // the parameters that it takes; nil if they are not its own
	public  bool         // it needs no login
	handle  func(*call) error
}

// withQuery returns a route whose query must fit Q. A misspelt parameter is refused, never ignored.
func withQuery[Q any](pattern string, defaults Q, handle func(*call, Q) error) route {
	return route{pattern: pattern, query: reflect.TypeFor[Q](), handle: func(c *call) error {
		query := defaults
		if err := bindQuery(c.r.URL.RawQuery, reflect.ValueOf(&query).Elem()); err != nil {
			return err
		}
		return handle(c, query)
	}}
}

func (s *server) routes() []route {
	envelope, one := envelope{Priority: message.DefaultPriority}, amount{N: 1}
	routes := []route{
		withQuery("GET /v1/queues/{queue}/messages", getQuery{amount: one}, s.peek),
		withQuery("POST /v1/queues/{queue}/receive", getQuery{amount: one}, s.get),
		withQuery("POST /v1/topics/{topic}/receive", consumeQuery{amount: one}, s.consume),
		withQuery("GET /v1/topics/{topic}/events", eventsQuery{}, s.events),

		withQuery("GET /v1/leases/{lease}/body", bodyQuery{}, s.download),
		withQuery("POST /v1/leases/{lease}/extend", admin.None{}, s.extend),
		withQuery("POST /v1/leases/{lease}/ack", settleQuery{}, s.settle(message.Ack)),
		withQuery("POST /v1/leases/{lease}/nack", settleQuery{}, s.settle(message.Nack)),
		withQuery("POST /v1/leases/{lease}/reject", settleQuery{}, s.settle(message.Reject)),
		withQuery("POST /v1/leases/{lease}/release", settleQuery{}, s.settle(message.Release)),

		{pattern: "GET /v1/whoami", handle: s.whoami},
		{pattern: "POST /v1/ticket", handle: s.tickets.issue},
		{pattern: "GET /v1/admin", handle: s.listOperations},
		{pattern: "GET /v1/admin/{operation}", handle: s.operate},
		{pattern: "POST /v1/admin/{operation}", handle: s.operate},
		{pattern: "GET /v1/backup", handle: s.backup},
		{pattern: "GET /metrics", handle: s.scrape},

		{pattern: "GET /healthz", public: true, handle: func(c *call) error { return c.text("ok") }},
		{pattern: "GET /readyz", public: true, handle: s.ready},
		{pattern: "GET /v1/openapi.json", public: true, handle: func(c *call) error {
			c.w.Header().Set("Content-Type", jsonType)
			_, err := c.w.Write(openAPI)
			return err
		}},
	}
	for _, to := range []string{"POST /v1/queues/{queue}", "POST /v1/topics/{topic}"} {
		routes = append(routes,
			withQuery(to+"/messages", putQuery{shared: shared{envelope: envelope}}, s.put),
			withQuery(to+"/batch", shared{envelope: envelope}, s.putBatch),
			withQuery(to+"/group", shared{envelope: envelope}, s.putGroup))
	}
	return routes
}

func (s *server) addRoutes() {
	mux, api := s.mux, http.NewServeMux()
	for _, r := range s.routes() {
		mux.Handle(r.pattern, s.handler(r))
		api.Handle(r.pattern, http.NotFoundHandler())
	}
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		mux.Handle(method+" /v1/", noRoute(api))
	}
	mux.HandleFunc("GET /debug/pprof/", func(w http.ResponseWriter, r *http.Request) {
		if s.View().Self.Pprof {
			s.handler(route{handle: profile})(w, r)
		} else {
			http.NotFound(w, r)
		}
	})
	for pattern, handler := range s.Mounts {
		mux.Handle(pattern, handler)
	}
}

// noRoute refuses in JSON a request that api has no pattern for.
func noRoute(api *http.ServeMux) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			if _, pattern := api.Handler(&http.Request{Method: method, URL: r.URL}); pattern != "" {
				w.Header().Add("Allow", method)
			}
		}
		if allowed := w.Header().Values("Allow"); len(allowed) > 0 {
			writeError(w, r, errMethod(allowed...))
			return
		}
		writeError(w, r, fault.New(fault.NotFound, "there is no such path").WithRemedy("/v1/openapi.json lists them"))
	}
}

func profile(c *call) error {
	if err := c.session.CheckAdmin(); err != nil {
		return err
	}
	switch strings.TrimPrefix(c.r.URL.Path, "/debug/pprof/") {
	case "profile":
		pprof.Profile(c.w, c.r)
	case "trace":
		pprof.Trace(c.w, c.r)
	default:
		pprof.Index(c.w, c.r)
	}
	return nil
}

func (c *call) text(line string) error {
	c.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, err := io.WriteString(c.w, line+"\n")
	return err
}
