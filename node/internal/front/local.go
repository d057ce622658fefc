package front

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wire"
	"github.com/postroad-mq/postroad/node/internal/metrics"
)

const (
	requestTimeout  = 10 * time.Second
	maxRequestBytes = 64 << 10
	// pathBytes is enough of a request line to know whether a follower answers it.
	pathBytes = len("GET /metrics ")
)

// Health is what a follower says of itself.
type Health struct {
	Stores    bool // it has all of the data, and stores what the leader sends
	HasLeader bool
}

// endTLS has the follower itself speak to a caller.
func (f *Front) endTLS(c *caller) error {
	if secure := f.secure.Load(); secure != nil && c.conn == c.raw {
		c.conn = tls.Server(c.raw, secure)
	}
	return c.conn.SetDeadline(time.Now().Add(requestTimeout))
}

// readRequestLine answers a connection that begins with a probe or a scrape, since those are about this replica.
// It reports whether the connection is to be relayed instead.
func (f *Front) readRequestLine(c *caller) bool {
	if f.endTLS(c) != nil {
		return false
	}
	c.already = make([]byte, pathBytes)
	if _, err := io.ReadFull(c.conn, c.already); err != nil {
		return false
	}
	health := f.opts.Health()
	switch strings.TrimRight(string(c.already), " ?") {
	case "GET /healthz":
		c.answerHTTP(http.StatusOK, "ok\n")
	case "GET /readyz H":
		if health.HasLeader {
			c.answerHTTP(http.StatusOK, "ready\n")
		} else {
			c.answerHTTP(http.StatusServiceUnavailable, f.errNoLeader().Error()+"\n")
		}
	case "GET /metrics":
		c.answerHTTP(http.StatusOK, metrics.OfFollower(f.opts.Node, f.opts.Replica, health.Stores, health.HasLeader))
	default:
		return c.conn.SetDeadline(time.Time{}) == nil
	}
	return false
}

func (c caller) answerHTTP(status int, text string) {
	// The header is read first, as closing with unread input could discard the answer.
	if _, err := http.ReadRequest(bufio.NewReader(io.LimitReader(io.MultiReader(bytes.NewReader(c.already), c.conn), maxRequestBytes))); err != nil {
		return
	}
	answer := http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Close: true, ContentLength: int64(len(text)), Body: io.NopCloser(strings.NewReader(text)),
		Header: http.Header{"Content-Type": {"text/plain; version=0.0.4; charset=utf-8"}, "X-Content-Type-Options": {"nosniff"}},
	}
	_ = answer.Write(c.conn) // the caller may have gone
}

func (f *Front) errNoLeader() error {
	return fault.New(fault.Closed, "replica %s of node %s has found no leader", f.opts.Replica, f.opts.Node).
		WithRemedy("a majority must run with their data and reach each other, and `postroad doctor` shows which do")
}

// refuse hangs up on a caller, and says why in the two protocols that operators use.
func (f *Front) refuse(key string, c caller) {
	defer c.raw.Close()
	if key != ClientKey && key != HTTPKey || f.endTLS(&c) != nil {
		return
	}
	if key == HTTPKey {
		c.answerHTTP(http.StatusServiceUnavailable, f.errNoLeader().Error()+"\n")
	} else {
		wire.TurnAway(c.conn, f.errNoLeader())
	}
}
