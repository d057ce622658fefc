package stomp

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"unicode/utf8"

	"github.com/coder/websocket"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/accept"
	"github.com/postroad-mq/postroad/node/internal/gateway"
)

var errTooManySockets = fault.New(fault.Full, "the node has %d WebSockets, which is its limit", accept.MaxConnections).
	WithRemedy("close some, or share one within each page")

// WebSocket returns a handler that serves STOMP until the client leaves or the request's context ends.
// It refuses a page of another origin.
func WebSocket(node gateway.Node) http.Handler {
	var open atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer open.Add(-1)
		if open.Add(1) > accept.MaxConnections {
			http.Error(w, errTooManySockets.Error(), http.StatusServiceUnavailable)
			return
		}
		ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"v12.stomp", "v11.stomp"}})
		if err != nil {
			return // Accept has answered
		}
		ws.SetReadLimit(-1) // messages are streamed into readFrame, which has the limits
		ctx, abort := context.WithCancel(context.Background())
		conn := node.NewConn(r.Context(), &socket{ws: ws, ctx: ctx, abort: abort}, r.RemoteAddr, nil)
		accept.LogEnd(node.Log, r.RemoteAddr, serve(conn, true))
	})
}

// A socket is a WebSocket as a stream of bytes. Unlike websocket.NetConn, it takes text and binary messages alike.
type socket struct {
	ws      *websocket.Conn
	ctx     context.Context
	abort   context.CancelFunc
	message io.Reader
}

func (s *socket) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if s.message == nil {
			_, s.message, err = s.ws.Reader(s.ctx)
			if err != nil {
				return 0, err
			}
		}
		n, err = s.message.Read(p)
		if errors.Is(err, io.EOF) {
			s.message, err = nil, nil
		}
	}
	return n, err
}

// Write sends text where it can, because the simplest clients read nothing else.
func (s *socket) Write(p []byte) (int, error) {
	kind := websocket.MessageBinary
	if utf8.Valid(p) {
		kind = websocket.MessageText
	}
	if err := s.ws.Write(s.ctx, kind, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *socket) CloseWrite() error { return s.ws.Close(websocket.StatusNormalClosure, "") }

func (s *socket) Close() error {
	s.abort()
	return s.ws.CloseNow()
}
