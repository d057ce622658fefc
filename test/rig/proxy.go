package rig

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const headerBytes = 20 + 8 // IPv4 and UDP

// A Proxy passes UDP between diallers and one listening node, and can lose packets in either direction.
// It passes TCP only after PassTCP.
type Proxy struct {
	// DropForward and DropBack lose every packet toward the listener, and away from it.
	DropForward, DropBack atomic.Bool
	// MaxPacket, if set, loses larger packets.
	MaxPacket atomic.Int64
	// Forwarded counts the bytes that have reached the listener.
	Forwarded atomic.Int64
	// ForwardIP and BackIP count the packets that were passed on, with their IP and UDP headers.
	ForwardIP, BackIP atomic.Int64
	// CutAfter, if set, loses every packet once Forwarded has reached it.
	CutAfter atomic.Int64
	// LossPercent loses that share of packets at random.
	LossPercent atomic.Int64
	// Delay holds each packet for so many nanoseconds, and Jitter for up to so many more, which reorders them.
	Delay, Jitter atomic.Int64

	listen, target string
}

// NewProxy listens at one address and passes on to another, until the test ends.
func NewProxy(t testing.TB, listen, target string) *Proxy {
	t.Helper()
	front, err := net.ListenPacket("udp", listen)
	Must(t, err)
	_ = front.(*net.UDPConn).SetReadBuffer(4 << 20) // a smaller one only loses more
	p := &Proxy{listen: listen, target: target}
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
				back, err = net.Dial("udp", target)
				if err != nil {
					continue
				}
				backs[from.String()] = back
				wg.Go(func() { p.passBack(back, front, from) })
			}
			if p.passes(n, &p.DropForward) {
				p.Forwarded.Add(int64(n))
				p.ForwardIP.Add(int64(n) + headerBytes)
				p.deliver(buf[:n], func(b []byte) { _, _ = back.Write(b) }) // an error is one more lost packet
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
	return !drop.Load() && (limit == 0 || int64(size) <= limit) && (cutAfter == 0 || p.Forwarded.Load() < cutAfter) &&
		rand.Int64N(100) >= p.LossPercent.Load()
}

func (p *Proxy) delay() time.Duration {
	return time.Duration(p.Delay.Load() + rand.Int64N(p.Jitter.Load()+1))
}

func (p *Proxy) deliver(packet []byte, send func([]byte)) {
	if delay := p.delay(); delay > 0 {
		held := bytes.Clone(packet)
		time.AfterFunc(delay, func() { send(held) })
	} else {
		send(packet)
	}
}

// PassTCP passes TCP as well. A direction that drops packets stands still, and a delay applies to each read.
func (p *Proxy) PassTCP(t testing.TB) {
	t.Helper()
	forwardTCP(t, p.listen, p.target, func(to io.Writer, from io.Reader, forward bool) {
		drop, buf := &p.DropBack, make([]byte, 256<<10)
		if forward {
			drop = &p.DropForward
		}
		for {
			n, err := from.Read(buf)
			for time.Sleep(p.delay()); drop.Load() && t.Context().Err() == nil; {
				time.Sleep(20 * time.Millisecond)
			}
			if _, writeErr := to.Write(buf[:n]); err != nil || writeErr != nil {
				return
			}
		}
	})
}

func (p *Proxy) passBack(back net.Conn, front net.PacketConn, to net.Addr) {
	buf := make([]byte, 64<<10)
	for {
		n, err := back.Read(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil && p.passes(n, &p.DropBack) {
			p.BackIP.Add(int64(n) + headerBytes)
			p.deliver(buf[:n], func(b []byte) { _, _ = front.WriteTo(b, to) }) // an error is one more lost packet
		}
	}
}

// ForwardTCP passes the TCP connections of one address on to another, until the test ends.
func ForwardTCP(t testing.TB, listen, target string) {
	t.Helper()
	forwardTCP(t, listen, target, func(to io.Writer, from io.Reader, _ bool) {
		_, _ = io.Copy(to, from) // either end may go away
	})
}

func forwardTCP(t testing.TB, listen, target string, carry func(to io.Writer, from io.Reader, forward bool)) {
	t.Helper()
	front, err := net.Listen("tcp", listen)
	Must(t, err)
	t.Cleanup(func() { front.Close() })
	pass := func(to, from net.Conn, forward bool) {
		carry(to, from, forward)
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
				go pass(out, in, true)
				go pass(in, out, false)
			}
		}
	}()
}
