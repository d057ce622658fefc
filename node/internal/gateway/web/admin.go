package web

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
)

const maxArgumentBytes = 64 << 10

func (s *server) whoami(c *call) error {
	isAdmin := c.session.CheckAdmin() == nil
	return writeJSON(c.w, http.StatusOK, struct {
		Node  string `json:"node"`
		User  string `json:"user"`
		Admin bool   `json:"admin"`
		Audit bool   `json:"audit,omitempty"` // the user is no admin, and may read the audit trail

		ManagedFrom   string  `json:"managed_from,omitempty"`
		UptimeSeconds float64 `json:"uptime_seconds"`
	}{
		s.Sessions.Info().Node, c.session.User(), isAdmin, !isAdmin && c.session.MayAudit(),
		s.View().ManagedFrom, time.Since(s.began).Seconds(),
	})
}

type operation struct {
	Name      string   `json:"name"`
	Changes   bool     `json:"changes"`
	Arguments []string `json:"arguments,omitempty"`
}

func (s *server) listOperations(c *call) error {
	var list []operation
	for _, name := range slices.Sorted(maps.Keys(s.Ops)) {
		op := s.Ops[name]
		list = append(list, operation{name, op.Changes, slices.Sorted(maps.Keys(parameters(op.Args)))})
	}
	return writeJSON(c.w, http.StatusOK, list)
}

// operate runs any operation of package admin.
func (s *server) operate(c *call) error {
	name := c.r.PathValue("operation")
	op, ok := s.Ops[name]
	switch {
	case !ok:
		return fault.New(fault.NotFound, "/v1/admin lists no operation %q%s", name, names.Suggest(name, slices.Sorted(maps.Keys(s.Ops))))
	case op.Changes && c.r.Method != http.MethodPost:
		c.w.Header().Set("Allow", http.MethodPost)
		return errMethod(http.MethodPost)
	}
	at, query, err := splitAt(c.r.URL.RawQuery)
	if err != nil {
		return err
	}
	args, err := c.arguments(op.Args, query)
	if err != nil {
		return err
	}
	var result []byte
	switch {
	case at.At == "":
		result, err = c.session.Admin(c.ctx, name, args)
	case admin.IsPattern(at.At):
		return c.operateAtEach(at, name, args)
	default:
		result, err = c.operateAt(at, name, args)
	}
	if err != nil {
		return err
	}
	return writeJSON(c.w, http.StatusOK, json.RawMessage(result))
}

// arguments returns an operation's arguments as JSON, from the body or from the query.
func (c *call) arguments(of reflect.Type, query string) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(c.body, maxArgumentBytes+1))
	given := len(bytes.TrimSpace(body)) > 0
	switch {
	case err != nil:
		return nil, err
	case len(body) > maxArgumentBytes:
		return nil, fault.New(fault.TooLarge, "arguments take at most %s", names.FormatSize(maxArgumentBytes))
	case given && (query != "" || !json.Valid(body)):
		return nil, fault.New(fault.Invalid, "give the arguments either in the query, or as one JSON object in the body")
	case given:
		return body, nil
	}
	for name, values := range c.r.URL.Query() {
		if values[0] == "" { // a script's unset variable must not widen a purge
			return nil, fault.New(fault.Invalid, "the parameter %q is empty", name).
				WithRemedy("give it a value, or leave it out")
		}
	}
	args := reflect.New(of)
	if err := bindQuery(query, args.Elem()); err != nil {
		return nil, err
	}
	return json.Marshal(args.Interface())
}

func (s *server) backup(c *call) error {
	c.w.Header().Set("Content-Type", "application/octet-stream")
	c.w.Header().Set("Content-Disposition", "attachment")
	return c.session.Backup(c.ctx, c.w)
}

func (s *server) scrape(c *call) error {
	if err := c.session.CheckMonitor(); err != nil {
		return err
	}
	s.metrics.ServeHTTP(c.w, c.r)
	return nil
}

// ready needs no login, so it does not say what is wrong. A full queue or a dead peer leaves a node ready.
func (s *server) ready(c *call) error {
	status, err := admin.GetStatus.Call(c.ctx, s.Ops.Call, admin.None{})
	if err != nil || !status.Ready || !slices.ContainsFunc(status.Units, func(u admin.Unit) bool { return u.Error == "" }) {
		return fault.New(fault.Closed, "the node cannot store messages").WithRemedy("`postroad status` says why")
	}
	return c.text("ready")
}
