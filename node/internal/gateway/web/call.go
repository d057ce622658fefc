package web

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/accept"
	"github.com/postroad-mq/postroad/node/internal/gateway/memory"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const jsonType = "application/json"

// A call is one request to a route.
type call struct {
	ctx     context.Context
	w       *response
	r       *http.Request
	body    io.Reader
	memory  *memory.Account
	session *session.Session // closed after the call, unless a receiver has taken it over and left nil
}

func (s *server) handler(route route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		account := s.Memory.Open(func() { accept.Abort(connOf(r)) })
		defer account.Close()
		c := &call{
			ctx: r.Context(), r: r, memory: account, w: &response{ResponseWriter: w, control: control},
			body: &requestBody{in: r.Body, memory: account, control: control, ended: r.ContentLength == 0},
		}
		defer func() {
			c.w.allowTime() // for what net/http still has to write
			if c.session != nil {
				c.session.Close()
			}
		}()
		w.Header().Set("Cache-Control", "no-store")
		var err error
		if !route.public {
			c.session, err = s.Sessions.Open(c.ctx, s.tickets.loginOf(r))
		}
		if err == nil {
			err = route.handle(c)
		}
		switch {
		case err == nil:
		case c.w.started:
			s.Log.Debug("an HTTP response was cut short", "route", route.pattern, "remote", r.RemoteAddr, "cause", err)
			panic(http.ErrAbortHandler) // so that the client cannot take a part for the whole
		default:
			writeError(c.w, r, err)
		}
	}
}

// A response gives each write its own time, so that one may take any time as long as it moves.
type response struct {
	http.ResponseWriter
	control *http.ResponseController
	started bool
}

func (w *response) allowTime() {
	_ = w.control.SetWriteDeadline(time.Now().Add(stallTimeout)) // a closed connection fails the write too
}

func (w *response) Write(p []byte) (int, error) {
	w.started = true
	w.allowTime()
	return w.ResponseWriter.Write(p)
}

// A requestBody does the same for reads.
type requestBody struct {
	in      io.Reader
	memory  *memory.Account
	control *http.ResponseController
	ended   bool // from then on, a deadline would end the request's context
}

func (b *requestBody) Read(p []byte) (int, error) {
	if !b.ended {
		_ = b.control.SetReadDeadline(time.Now().Add(stallTimeout)) // a closed connection fails the read too
	}
	n, err := b.memory.Read(b.in, p)
	b.ended = b.ended || err != nil
	if err != nil && !errors.Is(err, io.EOF) {
		err = fault.New(fault.Invalid, "the body was cut off or stalled, and nothing was stored: %v", err).
			WithRemedy("send it again")
	}
	return n, err
}

// reserveBody waits for the memory to hold up to limit bytes of the request's body. That lasts until the call ends.
func (c *call) reserveBody(limit int64) error {
	if c.r.ContentLength >= 0 {
		limit = min(limit, c.r.ContentLength)
	}
	return c.memory.Reserve(c.ctx, int(limit))
}

// noBody refuses a body, in which a caller may have put what belongs in the query.
func (c *call) noBody() error {
	body, err := io.ReadAll(io.LimitReader(c.body, 16))
	if text := strings.TrimSpace(string(body)); err == nil && text != "" && text != "{}" {
		return fault.New(fault.Invalid, "this request takes no body").WithRemedy("give its parameters in the query")
	}
	return err
}

func encode[T any](w io.Writer, v T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

func writeJSON[T any](w http.ResponseWriter, status int, v T) error {
	w.Header().Set("Content-Type", jsonType)
	w.WriteHeader(status)
	return encode(w, v)
}

var statusOf = map[fault.Code]int{
	fault.Invalid: http.StatusBadRequest, fault.Login: http.StatusUnauthorized, fault.Denied: http.StatusForbidden,
	fault.NotFound: http.StatusNotFound, fault.Conflict: http.StatusConflict, fault.LeaseLost: http.StatusGone,
	fault.TooLarge: http.StatusRequestEntityTooLarge, fault.Full: http.StatusTooManyRequests,
	fault.Closed: http.StatusServiceUnavailable, fault.Unreachable: http.StatusGatewayTimeout,
}

// A refusal is an error as JSON shows it.
type refusal struct {
	Code  string `json:"code"`
	Error string `json:"error"`
}

func refusalOf(err error) refusal { return refusal{fault.CodeOf(err).Error(), err.Error()} }

type methodError struct{ error }

func (e methodError) Unwrap() error { return e.error }

func errMethod(allowed ...string) error {
	return methodError{fault.New(fault.Invalid, "this path does not take that method").
		WithRemedy("use %s", strings.Join(allowed, " or "))}
}

var errStopping = fault.New(fault.Closed, "the node is stopping").WithRemedy("try again when it is back")

func writeError(w http.ResponseWriter, r *http.Request, err error) {
	if errors.Is(err, context.Canceled) {
		err = errStopping // or else the client has gone, and reads nothing
	}
	status, known := statusOf[fault.CodeOf(err)]
	_, wrongMethod := errors.AsType[methodError](err)
	switch {
	case !known:
		status = http.StatusInternalServerError
	case wrongMethod:
		status = http.StatusMethodNotAllowed
	case status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	case status == http.StatusUnauthorized && r.Header.Get("X-Requested-With") == "":
		// A page with a login form of its own sets that header, to keep the browser's away.
		w.Header().Set("WWW-Authenticate", `Basic realm="postroad", charset="UTF-8"`)
	}
	w.Header().Del("Content-Disposition")
	_ = writeJSON(w, status, refusalOf(err)) // there is no one else to tell
}
