package link

import (
	"errors"
	"sync"
	"testing"
	"time"
)

// Each of these mostly waits for a heartbeat's timer, so they all run at once,
// however few processors there are.
func TestBadPaths(t *testing.T) {
	t.Parallel()
	var wg sync.WaitGroup
	run := func(name string, transports []Transport, test func(*testing.T, Transport)) {
		for _, transport := range transports {
			wg.Go(func() { t.Run(name+"/"+string(transport), func(t *testing.T) { test(t, transport) }) })
		}
	}
	run("no UDP", []Transport{Auto}, withoutUDP)
	run("small packets only", []Transport{QUIC}, withSmallPacketsOnly)
	run("large packets stop", []Transport{QUIC}, whenLargePacketsStop)
	run("cut", networks, whenCut)
	run("64 kbit", networks, whenSlowAndFull)
	run("64 kbit of urgent data", networks, whenSlowAndFullOfUrgentData)
	run("owner not reading", networks, whenTheOwnerPauses)
	run("loss", []Transport{QUIC}, withLoss)
	wg.Wait()
}

func withoutUDP(t *testing.T, transport Transport) {
	a, b, _ := proxied(t, transport, path{}, func(p *proxy) { p.maxUDP.Store(-1) })
	if a.Transport() != TCP {
		t.Errorf("the transport is %s", a.Transport())
	}
	go pump(b, 50, 16<<10)
	collect(t, a, 50, nil)
}

func withSmallPacketsOnly(t *testing.T, transport Transport) {
	a, b, _ := proxied(t, transport, path{}, func(p *proxy) { p.maxUDP.Store(smallPacketBytes) })
	go pump(a, 200, 16<<10)
	collect(t, b, 200, nil)
}

func whenLargePacketsStop(t *testing.T, transport Transport) {
	a, b, p := proxied(t, transport, path{}, nil)
	a.mu.Lock()
	a.stripes.most = 1 // a new stripe starts with small packets, and would get through
	a.mu.Unlock()
	go pump(a, 1<<30, 16<<10)
	go discard(b) // a peer that does not read is excused
	until(t, "data goes in large packets, and not only the probes for them", func() bool { return p.largeUDP.Load() > 100 })
	p.maxUDP.Store(smallPacketBytes)
	await(t, a.Done(), "end")
	if !errors.Is(a.Err(), ErrStalled) && !errors.Is(a.Err(), ErrSilent) && b.Err() == nil {
		t.Errorf("got %v", a.Err())
	}
}

func whenCut(t *testing.T, transport Transport) {
	a, b, p := proxied(t, transport, path{}, nil)
	p.cut.Store(true)
	for _, l := range []*Link{a, b} {
		await(t, l.Done(), "end")
		if !errors.Is(l.Err(), ErrSilent) {
			t.Errorf("got %v", l.Err())
		}
	}
}

var slowPath = path{bytesPerSec: 8000, delay: 10 * time.Millisecond}

// Overtaking is counted in bytes: 24,000 of them are three seconds of this path.
func whenSlowAndFull(t *testing.T, transport Transport) {
	a, b, _ := proxied(t, transport, slowPath, nil)
	go pump(a, 1<<30, MaxPieceBytes)
	for bytes := 0; bytes < 16_000 || len(b.Pieces()) > 0; {
		bytes += len(await(t, b.Pieces(), "piece").Data)
	}
	a.SendControl([]byte("urgent"))
	for ahead := 0; len(b.Control()) == 0; {
		ahead += len(await(t, b.Pieces(), "piece").Data)
		if ahead > 24_000 {
			t.Fatalf("%d bytes came before the urgent frame", ahead)
		}
	}
	if err := errors.Join(a.Ping(t.Context()), b.Err()); err != nil {
		t.Error(err)
	}
}

func whenSlowAndFullOfUrgentData(t *testing.T, transport Transport) {
	a, b, _ := proxied(t, transport, slowPath, nil)
	for sent, received := 0, 0; received < 24_000; {
		for a.ControlRoom() > 0 {
			a.SendControl(pattern[:500])
			sent += 500
			if sent-received > 24_000 {
				t.Fatalf("%d bytes are queued in front of the heartbeats", sent-received)
			}
		}
		select {
		case <-a.Wake():
		case f := <-b.Control():
			received += len(f.Data)
		case <-a.Done():
			t.Fatal(a.Err())
		}
	}
}

func whenTheOwnerPauses(t *testing.T, transport Transport) {
	a, b := linked(t, transport)
	for range 2 * controlQueueFrames {
		a.SendControl([]byte("unread"))
	}
	go pump(a, 100, 16<<10)
	select {
	case <-a.Done():
		t.Fatal(a.Err())
	case <-b.Done():
		t.Fatal(b.Err())
	case <-time.After(baseSilence + heartbeatEvery):
	}
	collect(t, b, 100, nil)
}

// The side that accepted sends, so it has to ask for its stripes.
func withLoss(t *testing.T, transport Transport) {
	a, b, _ := proxied(t, transport, path{delay: 25 * time.Millisecond, loss: 0.05}, nil)
	go pump(b, 1<<30, 16<<10)
	go discard(a)
	until(t, "stripes are added", func() bool { return b.Stats().Stripes > 1 })
}

// discard takes a link's pieces until it ends.
func discard(l *Link) {
	for {
		select {
		case f := <-l.Pieces():
			f.Release()
		case <-l.Done():
			return
		}
	}
}
