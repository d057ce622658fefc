package front

import (
	"errors"
	"net"
	"sync"
)

// A Door leads to the node of one term. Shutting it cuts every connection that went through, so that no client hears
// of a commit that fails because the term has ended: it sends that again, to the next leader.
type Door struct {
	enter func(key string, conn net.Conn)

	mu     sync.Mutex
	inside map[*guest]struct{} // nil once it is shut
}

// NewDoor returns a door that hands each connection to enter, with the key of its gateway.
func NewDoor(enter func(key string, conn net.Conn)) *Door {
	return &Door{enter: enter, inside: map[*guest]struct{}{}}
}

// Shut does not block.
func (d *Door) Shut() {
	d.mu.Lock()
	inside := d.inside
	d.inside = nil
	d.mu.Unlock()
	for g := range inside {
		g.Close()
	}
}

func (d *Door) isOpen() bool {
	if d == nil {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.inside != nil
}

// admit takes over a connection, or returns nil if the door is shut or there is none.
func (d *Door) admit(key string, conn net.Conn, remote net.Addr) *guest {
	if d == nil {
		return nil
	}
	g := &guest{Conn: conn, door: d, remote: remote, closed: make(chan struct{})}
	d.mu.Lock()
	open := d.inside != nil
	if open {
		d.inside[g] = struct{}{}
	}
	d.mu.Unlock()
	if !open {
		return nil
	}
	d.enter(key, g)
	return g
}

// A guest is a connection that went through a door.
type guest struct {
	net.Conn
	door    *Door
	remote  net.Addr
	closing sync.Once
	closed  chan struct{}
}

func (g *guest) RemoteAddr() net.Addr { return g.remote }

func (g *guest) Close() error {
	defer g.closing.Do(func() {
		close(g.closed)
		g.door.mu.Lock()
		defer g.door.mu.Unlock()
		delete(g.door.inside, g)
	})
	return g.Conn.Close()
}

// CloseWrite ends the sending side, where the connection can.
func (g *guest) CloseWrite() error { return closeWrite(g.Conn) }

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
