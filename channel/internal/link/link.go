// Package link carries frames between two nodes, over QUIC or TLS over TCP.
// It knows nothing of flows or messages.
//
// A [Link] is one authenticated session, and works the same in both directions
// whoever dialled. It carries two kinds of frame:
//
//   - Control frames are small, arrive in order, and never wait behind pieces.
//   - Pieces are bulk data. Each arrives exactly once, in any order, over any of
//     the link's connections (its stripes).
//
// There is no order between a control frame and a piece. Frames are reliable
// while the link lives; those in flight when it ends may be lost.
//
// The owner pulls, so that it chooses what to send as late as possible:
//
//	for {
//		for n := l.Room(); n > 0 && haveData(); n = l.Room() {
//			l.SendPiece(next(n))
//		}
//		select {
//		case <-l.Wake():
//		case f := <-l.Control():
//			handle(f.Data)
//			f.Release()
//		case f := <-l.Pieces():
//			handle(f.Data)
//			f.Release()
//		case <-l.Done():
//			return l.Err()
//		}
//	}
//
// Endpoints and links are safe for concurrent use. No method of a Link blocks
// on the network, except Ping.
package link

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/wake"
)

const (
	// MaxControlBytes is the size of the largest control frame.
	MaxControlBytes = 64 << 10
	// MaxPieceBytes is the size of the largest piece. It lies above anything
	// that Room offers, which leaves space for the owner's headers.
	MaxPieceBytes = 320 << 10
	// MinRoomBytes is the least that Room offers, when it offers anything.
	MinRoomBytes = 1 << 10
	// MaxStripes is the most connections that carry one link's pieces.
	MaxStripes = 256

	maxReasonBytes     = 900 // fits one QUIC packet
	controlQueueFrames = 64
	pieceQueueFrames   = 16
)

// Transport names a way to reach a peer.
type Transport string

const (
	Auto   Transport = "auto" // QUIC, or TCP where UDP gets no answer; only for dialling
	QUIC   Transport = "quic"
	TCP    Transport = "tcp"
	Memory Transport = "memory" // the links of a Pair
)

var (
	// ErrClosed means that this side closed the link or the endpoint.
	ErrClosed = errors.New("closed by this node")
	// ErrSilent means that nothing was heard from the peer for too long.
	ErrSilent = errors.New("the peer does not answer")
	// ErrStalled means that the peer is heard, but what is sent does not reach it.
	ErrStalled = errors.New("data does not reach the peer")
	// ErrProtocol means that the peer sent something that no link sends.
	ErrProtocol = errors.New("not the Postroad link protocol")
	// ErrCertificate means that one side did not accept the other's certificate.
	ErrCertificate = errors.New("certificate refused")
)

// PeerClosedError is the Err of a link that the peer closed.
type PeerClosedError struct {
	// Reason is what the peer gave to Close, without control characters.
	Reason string
}

func (e *PeerClosedError) Error() string { return "closed by the peer: " + e.Reason }

// Link is one authenticated session with a peer.
//
// Three types hold its state and make its decisions: [stripes], [congestion] and [liveness]. The link gives them its
// events and does what they decide, in send.go, receive.go and timers.go.
type Link struct {
	setup

	wake     wake.Signal
	controls chan Frame
	pieces   chan Frame
	done     chan struct{}

	sentBytes, receivedBytes atomic.Int64
	blockedReaders           atomic.Int32 // readers that wait for the owner to take a frame

	// mu guards the fields below, and the state of the pipes and the dialer. Every unexported method of Link needs it
	// held, unless it says otherwise. Endpoint.mu may be held while it is taken, and never the other way round.
	mu         sync.Mutex
	err        error
	stripes    stripes
	congestion congestion
	liveness   liveness
	waiting    bool // the owner was refused room, and is owed a wake-up

	tickAlarm, capAlarm, lossAlarm alarm
}

// setup is the part of a link that never changes.
type setup struct {
	transport Transport
	state     tls.ConnectionState
	remote    net.Addr
	export    func(label string, context []byte, length int) ([]byte, error)
	control   *pipe
	dialer    *stripeDialer   // nil on the side that accepted
	running   *sync.WaitGroup // counts this link's goroutines
	onEnd     func()
}

// startLink returns a link that is at work. A TCP link has no first stripe yet, and dials one.
func startLink(s setup, first *pipe, maxStripes int) *Link {
	now := time.Now()
	l := &Link{
		setup:      s,
		wake:       wake.New(),
		controls:   make(chan Frame, controlQueueFrames),
		pieces:     make(chan Frame, pieceQueueFrames),
		done:       make(chan struct{}),
		stripes:    stripes{most: maxStripes, lastOpenAt: now},
		congestion: newCongestion(now, s.control.path(), s.transport),
		liveness:   newLiveness(now, s.dialer != nil),
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setAlarm(&l.tickAlarm, heartbeatEvery, l.tick)
	l.running.Go(func() { l.read(l.control) })
	l.flush(l.control)
	if first != nil {
		l.addStripe(first)
	}
	l.openStripes(1)
	return l
}

// Transport returns QUIC, TCP or Memory.
func (l *Link) Transport() Transport { return l.transport }

// RemoteAddr returns the peer's address.
func (l *Link) RemoteAddr() net.Addr { return l.remote }

// TLS returns the state of the link's handshake. It is empty for a Pair.
func (l *Link) TLS() tls.ConnectionState { return l.state }

// PeerCertificate returns the certificate that the peer proved, or nil for a Pair.
func (l *Link) PeerCertificate() *x509.Certificate {
	if len(l.state.PeerCertificates) == 0 {
		return nil
	}
	return l.state.PeerCertificates[0]
}

// ExportKey derives length secret bytes that are the same at both ends and
// belong to this link alone (the TLS exporter, RFC 8446 section 7.5).
func (l *Link) ExportKey(label string, context []byte, length int) ([]byte, error) {
	return l.export(label, context, length)
}

// Stats is a link's state at one moment.
type Stats struct {
	RTT     time.Duration // smoothed round-trip time
	Stripes int
	// SentBytes and ReceivedBytes count all frames with their headers, but not
	// what QUIC, TLS or TCP add or send again.
	SentBytes, ReceivedBytes int64
}

// Stats returns the link's figures. It also works after the link has ended.
func (l *Link) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Stats{RTT: l.rtt(), Stripes: l.stripes.count(), SentBytes: l.sentBytes.Load(), ReceivedBytes: l.receivedBytes.Load()}
}

// Control delivers the peer's control frames, in order. It is never closed.
// Frames that the peer sent before its Close are in it before Done is closed.
func (l *Link) Control() <-chan Frame { return l.controls }

// Pieces delivers the peer's pieces. It is never closed. While the owner does
// not receive from it, the peer's Room falls to 0.
func (l *Link) Pieces() <-chan Frame { return l.pieces }

// Wake is signalled when Room or ControlRoom, having returned 0, is worth asking again.
func (l *Link) Wake() <-chan struct{} { return l.wake }

// Done is closed when the link has ended.
func (l *Link) Done() <-chan struct{} { return l.done }

// Err says why the link ended, and is nil until then.
func (l *Link) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// SetBandwidth caps what this side sends, in bytes a second. 0 removes the cap.
func (l *Link) SetBandwidth(bytesPerSecond int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.congestion.bucket.setRate(time.Now(), float64(bytesPerSecond))
	l.wakeOwner()
}

// Close ends the link at once for this side. In the background, the control
// frames already queued and then the reason (its first 900 bytes) go to the
// peer; Endpoint.Close waits for that. Calling it again does nothing.
func (l *Link) Close(reason string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return
	}
	reason = cleanReason(reason)
	l.sendFrame(l.control, header{kind: kindClose}, []byte(reason))
	l.end(fmt.Errorf("%w: %s", ErrClosed, reason), reason, time.Second+3*l.rtt())
}

// fail ends the link without waiting for the peer.
func (l *Link) fail(err error) {
	if l.err == nil {
		l.end(err, cleanReason(err.Error()), 0)
	}
}

// end gives the peer up to linger to hang up first, then closes every connection.
func (l *Link) end(err error, reason string, linger time.Duration) {
	l.err = err
	close(l.done)
	l.tickAlarm.stop()
	l.capAlarm.stop()
	l.lossAlarm.stop()
	if l.dialer != nil {
		l.dialer.stop()
	}
	stripes := l.stripes.removeAll()
	l.running.Go(func() {
		select {
		case <-l.control.readEnded:
		case <-time.After(linger):
		}
		l.control.close(reason)
		for _, p := range stripes {
			p.close(reason)
		}
		l.onEnd()
	})
}

func (l *Link) rtt() time.Duration { return cmp.Or(l.control.path().smoothedRTT, l.liveness.pingRTT) }

// cleanReason makes text from either side safe for one line of a log.
func cleanReason(s string) string {
	s = strings.ToValidUTF8(s[:min(len(s), maxReasonBytes)], "")
	return strings.Map(func(r rune) rune {
		if r < ' ' || r >= 0x7f && r < 0xa0 {
			return ' '
		}
		return r
	}, s)
}
