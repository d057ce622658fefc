// Package front holds a replica's ports for applications, whether it leads or not. At the leader a connection goes to
// the node. At a follower it is relayed there as bytes, with the caller's address, so every protocol works everywhere.
package front

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/postroad-mq/postroad/node/internal/accept"
)

// The keys of the two gateways for which a follower sometimes answers by itself.
const (
	ClientKey = "client"
	HTTPKey   = "http"
)

const (
	// maxWait is how long a connection waits for a leader. An election takes less.
	maxWait    = 3 * time.Second
	retryPause = 25 * time.Millisecond
)

// Options describe a Front.
type Options struct {
	Node, Replica string
	// DialLeader returns a connection to ServeRelayed at another replica that leads.
	DialLeader func(context.Context) (net.Conn, error)
	Health     func() Health
	Log        *slog.Logger
}

// A Front is safe for concurrent use.
type Front struct {
	opts    Options
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	room    *semaphore.Weighted // for connections that wait or are relayed
	door    atomic.Pointer[Door]
	secure  atomic.Pointer[tls.Config] // of the node's listeners; nil if they speak in the clear

	mu    sync.Mutex // guards ports
	ports map[string]port
}

type port struct {
	address string // as the file has it
	net.Listener
}

// New returns a front with no ports.
func New(opts Options) *Front {
	f := &Front{opts: opts, room: semaphore.NewWeighted(accept.MaxConnections), ports: map[string]port{}}
	f.ctx, f.stop = context.WithCancel(context.Background())
	return f
}

// Bind makes the ports those of addresses, by the gateway's key. Those that can be had are open even after an error.
func (f *Front) Bind(addresses map[string]string, secure *tls.Config) (failures error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.secure.Store(secure)
	maps.DeleteFunc(f.ports, func(key string, p port) bool {
		if addresses[key] == p.address {
			return false
		}
		p.Close()
		return true
	})
	for key, address := range addresses {
		if _, open := f.ports[key]; open || f.ctx.Err() != nil {
			continue
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%w; stop what is using it, or change `%s` of replica %s", err, key, f.opts.Replica))
			continue
		}
		f.ports[key] = port{address, listener}
		f.running.Go(func() { f.accept(key, listener) })
	}
	return failures
}

// Address returns where a gateway's port is bound, or "".
func (f *Front) Address(key string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p, open := f.ports[key]; open {
		return p.Addr().String()
	}
	return ""
}

// Close closes the ports and the relayed connections.
func (f *Front) Close() {
	f.mu.Lock()
	f.stop()
	for _, p := range f.ports {
		p.Close()
	}
	f.mu.Unlock()
	f.running.Wait()
}

// Open sends connections through a door, until that is shut.
func (f *Front) Open(d *Door) { f.door.Store(d) }

func (f *Front) accept(key string, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // Such as a lack of file descriptors, which passes.
			f.opts.Log.Warn("cannot accept a client", "error", err)
			time.Sleep(100 * time.Millisecond)
		case f.door.Load().admit(key, conn, conn.RemoteAddr()) != nil:
		case f.room.TryAcquire(1):
			f.running.Go(func() {
				defer f.room.Release(1)
				f.follow(key, conn)
			})
		default:
			conn.Close()
		}
	}
}

// follow serves a connection that has come while this replica does not lead.
func (f *Front) follow(key string, conn net.Conn) {
	defer context.AfterFunc(f.ctx, func() { conn.Close() })()
	caller := caller{conn: conn, raw: conn}
	if key == HTTPKey && !f.readRequestLine(&caller) {
		conn.Close()
		return
	}
	for deadline := time.Now().Add(maxWait); time.Now().Before(deadline) && f.ctx.Err() == nil; time.Sleep(retryPause) {
		if door := f.door.Load(); door.isOpen() {
			if key != HTTPKey && door.admit(key, conn, conn.RemoteAddr()) != nil {
				return
			}
			// What has been read of an HTTP request must be sent again.
			near, far := net.Pipe()
			if key == HTTPKey && door.admit(key, far, conn.RemoteAddr()) != nil {
				caller.relayTo(near)
				return
			}
		} else if leader, err := f.dialLeader(key, conn.RemoteAddr()); err == nil {
			caller.relayTo(leader)
			return
		}
	}
	f.refuse(key, caller)
}
