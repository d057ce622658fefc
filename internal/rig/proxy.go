package rig

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A Proxy passes UDP between diallers and one listening node, and can lose packets in either direction.
// It does not pass TCP.
type Proxy struct {
	// DropForward and DropBack lose every packet toward the listener, and away from it.
	DropForward, DropBack atomic.Bool
	// MaxPacket, if set, loses larger packets.
	MaxPacket atomic.Int64
	// Forwarded counts the bytes that have reached the listener.
	Forwarded atomic.Int64
	// CutAfter, if set, loses every packet once Forwarded has reached it.
	CutAfter atomic.Int64
}

// NewProxy listens at one address and passes on to another, until the test ends.
func NewProxy(t testing.TB, listen, target string) *Proxy {
	t.Helper()
	front, err := net.ListenPacket("udp", listen)
	Must(t, err)
	_ = front.(*net.UDPConn).SetReadBuffer(4 << 20) // a smaller one only loses more
	p := &Proxy{}
	var wg sync.WaitGroup
	t.Cleanup(func() { front.Close(); wg.Wait() })
	wg.Go(func() {
		backs, buf := map[string]net.Conn{}, make([]byte, 64<<10)
		for {
			n, from, err := front.ReadFrom(buf)
			if err != nil {
				break
			}
			back := backs[from.String()]
			if back == nil {
				if back, err = net.Dial("udp", target); err != nil {
					continue
				}
				backs[from.String()] = back
				wg.Go(func() { p.passBack(back, front, from) })
			}
			if p.passes(n, &p.DropForward) {
				p.Forwarded.Add(int64(n))
				_, _ = back.Write(buf[:n]) // one more lost packet
			}
		}
		for _, back := range backs {
			back.Close()
		}
	})
	return p
}

// Cut loses every packet, or stops doing so.
func (p *Proxy) Cut(cut bool) {
	p.DropForward.Store(cut)
	p.DropBack.Store(cut)
	p.CutAfter.Store(0)
}

func (p *Proxy) passes(size int, drop *atomic.Bool) bool {
	limit, cutAfter := p.MaxPacket.Load(), p.CutAfter.Load()
	return !drop.Load() && (limit == 0 || int64(size) <= limit) && (cutAfter == 0 || p.Forwarded.Load() < cutAfter)
}

func (p *Proxy) passBack(back net.Conn, front net.PacketConn, to net.Addr) {
	buf := make([]byte, 64<<10)
	for {
		n, err := back.Read(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil && p.passes(n, &p.DropBack) {
			_, _ = front.WriteTo(buf[:n], to) // one more lost packet
		}
	}
}

// ForwardTCP passes the TCP connections of one address on to another, until the test ends.
func ForwardTCP(t testing.TB, listen, target string) {
	t.Helper()
	front, err := net.Listen("tcp", listen)
	Must(t, err)
	t.Cleanup(func() { front.Close() })
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // either end may go away
		to.Close()
	}
	go func() {
		for {
			in, err := front.Accept()
			if err != nil {
				return
			}
			if out, err := net.Dial("tcp", target); err != nil {
				in.Close()
			} else {
				go pass(out, in)
				go pass(in, out)
			}
		}
	}()
}
