package accept

import (
	"context"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// A pipeListener accepts connections that take no file descriptors.
type pipeListener struct {
	net.Listener
	ctx   context.Context
	conns chan net.Conn
}

func (l pipeListener) Close() error { return nil }

func (l pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func TestConnectionsPastTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := pipeListener{ctx: t.Context(), conns: make(chan net.Conn)}
		var served, refused atomic.Int64
		go func() {
			_ = Serve(t.Context(), listener, slog.New(slog.DiscardHandler), func(_ context.Context, conn net.Conn, crowded bool) error {
				if crowded {
					refused.Add(1)
				} else {
					served.Add(1)
				}
				_, err := io.ReadAll(conn)
				return err
			})
		}()
		dial := func() net.Conn {
			ours, theirs := net.Pipe()
			t.Cleanup(func() { ours.Close() })
			listener.conns <- theirs
			return ours
		}
		var clients []net.Conn
		for range MaxConnections + MaxTurnedAway {
			clients = append(clients, dial())
		}
		if _, err := dial().Write([]byte("x")); err == nil {
			t.Error("a connection past every limit was kept")
		}
		for _, conn := range clients[MaxConnections-1:] {
			conn.Close()
		}
		synctest.Wait()
		dial()
		synctest.Wait()
		if served.Load() != MaxConnections+1 || refused.Load() != MaxTurnedAway {
			t.Errorf("%d were served and %d refused", served.Load(), refused.Load())
		}
	})
}
