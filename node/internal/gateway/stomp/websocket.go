package stomp

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"unicode/utf8"

	"github.com/coder/websocket"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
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
		ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"v12.stomp", "v11.stomp", "v10.stomp"}})
		if err != nil {
			return // Accept has answered
		}
		ws.SetReadLimit(-1) // messages are streamed into readFrame, which has the limits
		ctx, abort := context.WithCancel(context.Background())
		s := &socket{ws: ws, ctx: ctx, abort: abort}
		accept.LogEnd(node.Log, r.RemoteAddr, serve(node.NewConn(r.Context(), s, r.RemoteAddr, nil), s))
	})
}

// A socket is a WebSocket as a stream of bytes. Unlike websocket.NetConn, it takes text and binary messages alike.
type socket struct {
	ws      *websocket.Conn
	ctx     context.Context
	abort   context.CancelFunc
	message io.Reader      // that is being read
	large   io.WriteCloser // the message that is being written in parts, if any; guarded by the lock for writing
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

// kindOf is text where it can be, because the simplest clients read nothing else.
func kindOf(text bool) websocket.MessageType {
	if text {
		return websocket.MessageText
	}
	return websocket.MessageBinary
}

// sendAsOneMessage sends a MESSAGE whole, because older clients take a message of the socket for a whole frame.
// isText is asked about a body that is too large to look at in memory.
func (c *connection) sendAsOneMessage(head []byte, body io.Reader, size int64, isText func() (bool, error)) error {
	if size <= message.MaxInline {
		frame := append(head, make([]byte, size+1)...)
		if _, err := io.ReadFull(body, frame[len(head):len(frame)-1]); err != nil {
			return err
		}
		return c.Send(frame) // Nothing is buffered before it, so it is written in one piece.
	}
	text, err := isText()
	if err != nil {
		return err
	}
	s := c.websocket
	return c.Write(func(out *bufio.Writer) (err error) {
		s.large, err = s.ws.Writer(s.ctx, kindOf(text && utf8.Valid(head)))
		if err != nil {
			return err
		}
		defer func() { s.large = nil }()
		if err := errors.Join(writeMessage(out, head, body, size), out.Flush()); err != nil {
			return err
		}
		return s.large.Close()
	})
}

// Write sends one message, unless p is a part of a large one.
func (s *socket) Write(p []byte) (int, error) {
	if s.large != nil {
		return s.large.Write(p)
	}
	if err := s.ws.Write(s.ctx, kindOf(utf8.Valid(p)), p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *socket) CloseWrite() error { return s.ws.Close(websocket.StatusNormalClosure, "") }

func (s *socket) Close() error {
	s.abort()
	return s.ws.CloseNow()
}
