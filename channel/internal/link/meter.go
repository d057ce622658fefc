package link

import (
	"context"
	"net"
	"sync"
)

// What each packet carries besides its payload. A TCP header is counted with its timestamp option.
const (
	ipv4HeaderBytes = 20
	ipv6HeaderBytes = 40
	udpHeaderBytes  = 8
	tcpHeaderBytes  = 32
)

// Traffic is bytes at the IP level: with handshakes, headers, acknowledgements and whatever was sent again.
type Traffic struct{ Sent, Received int64 }

func (t Traffic) plus(u Traffic) Traffic { return Traffic{t.Sent + u.Sent, t.Received + u.Received} }

func ipHeaderBytes(ip net.IP) int64 {
	if ip.To4() != nil {
		return ipv4HeaderBytes
	}
	return ipv6HeaderBytes
}

// A Meter adds up the traffic of all connections with one peer, including those that never become a link.
// The zero value is ready for use, and a nil one counts nothing. It is safe for concurrent use.
type Meter struct {
	mu    sync.Mutex // guards all fields
	ended Traffic
	open  map[*func() Traffic]struct{}
}

// Total returns the traffic so far.
func (m *Meter) Total() Traffic {
	m.mu.Lock()
	defer m.mu.Unlock()
	total := m.ended
	for read := range m.open {
		total = total.plus((*read)())
	}
	return total
}

func (m *Meter) add(t Traffic) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ended = m.ended.plus(t)
}

// watch counts a connection, whose traffic so far is what read returns. Once closed has ended, that must be final.
func (m *Meter) watch(closed context.Context, read func() Traffic) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open == nil {
		m.open = map[*func() Traffic]struct{}{}
	}
	m.open[&read] = struct{}{}
	context.AfterFunc(closed, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.ended = m.ended.plus(read())
		delete(m.open, &read)
	})
}
