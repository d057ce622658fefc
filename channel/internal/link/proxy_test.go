package link

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// smallPacketBytes is the UDP payload that fits a VPN's packets of 1,280 bytes.
const smallPacketBytes = 1232

// path describes what a proxy does to traffic, each way.
type path struct {
	delay       time.Duration
	bytesPerSec int     // shared by all connections; 0 is no limit
	loss        float64 // share of UDP packets
}

// proxy stands between two endpoints on loopback, for UDP and TCP.
type proxy struct {
	path
	addr   string
	maxUDP atomic.Int64 // larger packets vanish
	cut    atomic.Bool  // everything vanishes
	noTCP  atomic.Bool  // new connections are closed

	largeUDP atomic.Int64 // counts the dialler's packets over smallPacketBytes

	ctx       context.Context
	running   sync.WaitGroup
	mu        sync.Mutex
	random    *rand.Rand
	busyUntil [2]time.Time
}

func newProxy(t *testing.T, to string, shape path) *proxy {
	tcp, udp, err := listenBoth("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &proxy{path: shape, addr: tcp.Addr().String(), ctx: ctx, random: rand.New(rand.NewPCG(1, 2))}
	p.maxUDP.Store(1 << 16)
	t.Cleanup(func() {
		stop()
		p.running.Wait()
	})
	context.AfterFunc(ctx, func() {
		tcp.Close()
		udp.Close()
	})
	p.running.Go(func() { p.serveTCP(tcp, to) })
	p.running.Go(func() { p.serveUDP(udp, to) })
	return p
}

func (p *proxy) own(c net.Conn) net.Conn {
	context.AfterFunc(p.ctx, func() { c.Close() })
	return c
}

func (p *proxy) serveTCP(listener *net.TCPListener, to string) {
	for {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		if p.noTCP.Load() {
			near.Close()
			continue
		}
		far, err := net.Dial("tcp", to)
		if err != nil {
			near.Close()
			continue
		}
		for direction, ends := range [][2]net.Conn{{p.own(near), p.own(far)}, {far, near}} {
			send := p.line(direction, func(b []byte) {
				if _, err := ends[1].Write(b); err != nil || len(b) == 0 {
					ends[1].Close()
				}
			})
			p.running.Go(func() {
				buf := make([]byte, 1400)
				for n := 1; n > 0; send(buf[:n]) {
					n, _ = ends[0].Read(buf)
				}
			})
		}
	}
}

func (p *proxy) serveUDP(socket *net.UDPConn, to string) {
	senders := map[netip.AddrPort]func([]byte){}
	buf := make([]byte, 2048)
	for {
		n, from, err := socket.ReadFromUDPAddrPort(buf)
		if err != nil {
			return
		}
		if senders[from] == nil {
			far := p.own(must(net.Dial("udp", to)))
			senders[from] = p.line(0, func(b []byte) { _, _ = far.Write(b) })
			back := p.line(1, func(b []byte) { _, _ = socket.WriteToUDPAddrPort(b, from) })
			p.running.Go(func() {
				for buf := make([]byte, 2048); p.ctx.Err() == nil; {
					if n, err := far.Read(buf); err == nil && p.passes(n) {
						back(buf[:n])
					}
				}
			})
		}
		if n > smallPacketBytes {
			p.largeUDP.Add(1)
		}
		if p.passes(n) {
			senders[from](buf[:n])
		}
	}
}

func (p *proxy) passes(size int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return int64(size) <= p.maxUDP.Load() && p.random.Float64() >= p.loss
}

// line returns a function that hands a copy of its bytes to deliver when they are due.
func (p *proxy) line(direction int, deliver func([]byte)) func([]byte) {
	type packet struct {
		data []byte
		due  time.Time
	}
	queue := make(chan packet, 4096)
	p.running.Go(func() {
		for {
			select {
			case next := <-queue:
				select {
				case <-time.After(time.Until(next.due)):
				case <-p.ctx.Done():
				}
				if !p.cut.Load() {
					deliver(next.data)
				}
			case <-p.ctx.Done():
				return
			}
		}
	})
	return func(b []byte) {
		p.mu.Lock()
		due := time.Now()
		if p.bytesPerSec > 0 {
			if p.busyUntil[direction].After(due) {
				due = p.busyUntil[direction]
			}
			due = due.Add(time.Duration(len(b)) * time.Second / time.Duration(p.bytesPerSec))
			p.busyUntil[direction] = due
		}
		p.mu.Unlock()
		select {
		case queue <- packet{append([]byte(nil), b...), due.Add(p.delay)}:
		case <-p.ctx.Done():
		}
	}
}

// proxied returns two links through a new proxy. setup may change it before the dial.
func proxied(t *testing.T, transport Transport, shape path, setup func(*proxy)) (dialled, accepted *Link, p *proxy) {
	t.Helper()
	shop, hq := newNodes(t)
	p = newProxy(t, hq.Addr(), shape)
	if setup != nil {
		setup(p)
	}
	dialled, accepted = connect(t, shop, hq, p.addr, transport)
	t.Cleanup(func() { // without waiting for a goodbye to cross a bad path
		for _, l := range []*Link{dialled, accepted} {
			l.mu.Lock()
			l.fail(ErrClosed)
			l.mu.Unlock()
		}
	})
	return dialled, accepted, p
}
