package link

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestPiecesArriveOnceInBothDirections(t *testing.T) {
	each(t, all, func(t *testing.T, transport Transport) {
		a, b := linked(t, transport)
		for _, size := range []int{5, 512, 40 << 10} {
			const count = 300
			var wg sync.WaitGroup
			wg.Go(func() { pump(a, count, size) })
			wg.Go(func() { pump(b, count, size) })
			wg.Go(func() { collect(t, a, count, nil) })
			collect(t, b, count, nil)
			wg.Wait()
		}
		if a.Transport() != transport || b.Transport() != transport {
			t.Errorf("transports are %s and %s", a.Transport(), b.Transport())
		}
		until(t, "each side has received what the other has sent", func() bool {
			x, y := a.Stats(), b.Stats()
			return x.SentBytes > 300*512 && x.SentBytes == y.ReceivedBytes && y.SentBytes == x.ReceivedBytes
		})
	})
}

func TestControlFramesKeepTheirOrderAndPrecedeTheReason(t *testing.T) {
	each(t, all, func(t *testing.T, transport Transport) {
		a, b := linked(t, transport)
		cross := func(count int, queued func()) {
			for i := range count {
				b.SendControl(fmt.Append(nil, i), pattern[:i*17])
			}
			queued()
			for i := range count {
				if f := await(t, a.Control(), "control frame"); !bytes.Equal(f.Data, append(fmt.Append(nil, i), pattern[:i*17]...)) {
					t.Fatalf("frame %d of %d is wrong", i, count)
				}
			}
		}
		cross(500, func() {})
		// A closed link has only a second to send what is queued, so these are few.
		cross(30, func() { b.Close("shop is not\na neighbour") })
		await(t, a.Done(), "end")
		if closed, ok := errors.AsType[*PeerClosedError](a.Err()); !ok || closed.Reason != "shop is not a neighbour" {
			t.Errorf("the peer's error is %v", a.Err())
		}
		if !errors.Is(b.Err(), ErrClosed) || b.Room() != 0 || b.ControlRoom() != 0 || b.Ping(t.Context()) == nil {
			t.Errorf("a closed link still works, or has the error %v", b.Err())
		}
	})
}

func TestAControlFrameThatCanWaitKeepsItsPlaceAndArrivesAloneToo(t *testing.T) {
	each(t, all, func(t *testing.T, transport Transport) {
		a, b := linked(t, transport)
		expect := func(l *Link, frames ...string) {
			for _, want := range frames {
				if f := await(t, l.Control(), want); string(f.Data) != want {
					t.Fatalf("got %q, want %q", f.Data, want)
				}
			}
		}
		b.SendControlWithNext([]byte("first"))
		b.SendControl([]byte("second"))
		expect(a, "first", "second")
		for _, heartbeat := range []time.Duration{heartbeatEvery, maxHeartbeat} {
			a.SlowHeartbeat(heartbeat)
			b.SlowHeartbeat(heartbeat)
			b.SendControlWithNext([]byte("to the dialler"))
			expect(a, "to the dialler")
			a.SendControlWithNext([]byte("from it"))
			expect(b, "from it")
		}
	})
}

func TestControlPassesPiecesThatAreNotTaken(t *testing.T) {
	each(t, all, func(t *testing.T, transport Transport) {
		a, b := linked(t, transport)
		const count = 400
		go pump(a, count, 16<<10)
		until(t, "the receiver is full", func() bool { return len(b.Pieces()) == pieceQueueFrames && b.blockedReaders.Load() > 0 })
		a.SendControl([]byte("urgent"))
		if f := await(t, b.Control(), "control frame"); string(f.Data) != "urgent" {
			t.Errorf("got %q", f.Data)
		}
		if err := a.Ping(t.Context()); err != nil {
			t.Error(err)
		}
		collect(t, b, count, nil)
	})
}

func TestFrameLimits(t *testing.T) {
	a, b := linked(t, Memory)
	a.SendControl(pattern[:MaxControlBytes])
	a.SendPiece(pattern[:MaxPieceBytes])
	a.SendPiece()
	got := []int{len(await(t, b.Control(), "frame").Data), len(await(t, b.Pieces(), "piece").Data), len(await(t, b.Pieces(), "piece").Data)}
	if got[0] != MaxControlBytes || got[1] != MaxPieceBytes || got[2] != 0 {
		t.Errorf("sizes are %v", got)
	}
	for want, exceed := range map[string]func(*Link){
		"control frame of 65537 bytes": func(l *Link) { l.SendControl(pattern[:MaxControlBytes+1]) },
		"piece of 327681 bytes":        func(l *Link) { l.SendPiece(pattern, []byte{0}) },
		"control frames are waiting": func(l *Link) {
			for range 3 * maxControlBacklogBytes / MaxControlBytes {
				l.SendControl(pattern[:MaxControlBytes])
			}
		},
	} {
		l, _ := linked(t, Memory)
		exceed(l)
		if l.Err() == nil || !strings.Contains(l.Err().Error(), want) {
			t.Errorf("got %v, want %q", l.Err(), want)
		}
	}
}

func TestExportedKeysBelongToOneLink(t *testing.T) {
	each(t, all, func(t *testing.T, transport Transport) {
		a, b := linked(t, transport)
		other, _ := linked(t, transport)
		key := func(l *Link, label string) string { return string(must(l.ExportKey(label, nil, 32))) }
		if key(a, "x") != key(b, "x") || key(a, "x") == key(a, "y") || key(a, "x") == key(other, "x") {
			t.Error("keys must match across a link, and differ by label and by link")
		}
		if transport != Memory && (a.PeerCertificate().Subject.CommonName != "hq" || b.PeerCertificate().Subject.CommonName != "shop") {
			t.Error("wrong peer certificates")
		}
	})
}

// The clock here is synctest's, so the figures are exact and take no time.
func TestBandwidthCapCoversPiecesAndUrgentData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := Pair()
		defer a.Close("done")
		go func() {
			for {
				select {
				case f := <-b.Pieces():
					f.Release()
				case f := <-b.Control():
					f.Release()
				case <-b.Done():
					return
				}
			}
		}()
		for _, c := range []struct {
			rate         int64
			bulk, urgent bool
		}{{1_250_000, true, false}, {8_000, true, false}, {250_000, false, true}, {5_000_000, true, true}} {
			a.SetBandwidth(c.rate)
			before := a.Stats().SentBytes
			for end := time.Now().Add(10 * time.Second); time.Now().Before(end); {
				if n := a.ControlRoom(); c.urgent && n > 0 {
					a.SendControl(pattern[:n])
				} else if n := a.Room(); c.bulk && n > 0 {
					a.SendPiece(pattern[:n])
				} else {
					<-a.Wake()
				}
			}
			if share := float64(a.Stats().SentBytes-before) / float64(10*c.rate); share < 0.95 || share > 1.05 {
				t.Errorf("%+v: sent %.3f of the cap", c, share)
			}
		}
	})
}

func TestAPeerThatBreaksTheProtocolEndsItsLink(t *testing.T) {
	for name, h := range map[string]header{
		"acknowledges too much": {kind: kindAck, number: 5},
		"piece far ahead":       {kind: kindPiece, number: maxPieceSpan},
		"control on a stripe":   {kind: kindControl},
		"second hello":          {kind: kindHello},
		"unknown kind":          {kind: 200},
	} {
		a, b := linked(t, Memory)
		a.mu.Lock()
		a.sendFrame(a.stripes.open[0], h)
		a.mu.Unlock()
		await(t, b.Done(), "end")
		if !errors.Is(b.Err(), ErrProtocol) {
			t.Errorf("%s: %v", name, b.Err())
		}
	}
}

func FuzzReadFrame(f *testing.F) {
	f.Add(appendFrame(nil, header{kind: kindPiece, number: 7}, []byte("body")))
	f.Add(appendFrame(nil, header{kind: kindAck, number: 1}))
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, input []byte) {
		h, frame, err := readFrame(bytes.NewReader(input), new([headerBytes]byte))
		if err == nil && !bytes.HasPrefix(input, appendFrame(nil, h, frame.Data)) {
			t.Errorf("%+v does not encode to its input", h)
		}
	})
}
