package link

import (
	"bufio"
	"errors"
	"fmt"
	"time"
)

// read runs until p fails or is closed. It takes l.mu itself.
func (l *Link) read(p *pipe) {
	defer close(p.readEnded)
	r := bufio.NewReaderSize(p, readBufferBytes)
	var scratch [headerBytes]byte
	for {
		h, f, err := readFrame(r, &scratch)
		if err == nil {
			l.receivedBytes.Add(int64(headerBytes + h.size))
			err = l.receive(p, h, f)
		}
		if err == nil {
			continue
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		switch {
		case p == l.control || errors.Is(err, ErrProtocol):
			l.fail(explainLoss(err))
		case !p.withControl: // otherwise the control stream fails too
			l.dropStripe(p, err)
		}
		return
	}
}

// receive acts on one frame. It takes l.mu itself.
func (l *Link) receive(p *pipe, h header, f Frame) error {
	l.mu.Lock()
	to, err := l.apply(p, h, f.Data, time.Now())
	l.mu.Unlock()
	if to == nil {
		f.Release()
		return err
	}
	select {
	case to <- f:
		return nil
	default:
	}
	l.blockedReaders.Add(1)
	defer l.blockedReaders.Add(-1)
	select {
	case to <- f:
	case <-l.done:
	}
	return nil
}

// apply updates the link for a frame, and returns where the owner gets it, if at all.
func (l *Link) apply(p *pipe, h header, body []byte, now time.Time) (chan<- Frame, error) {
	if h.kind == kindClose && p == l.control {
		return nil, &PeerClosedError{Reason: cleanReason(string(body))}
	}
	if l.err != nil || p.dropped {
		return nil, nil
	}
	l.liveness.onHeard(now)
	switch {
	case h.kind == kindControl && p == l.control:
		return l.controls, nil
	case (h.kind == kindPiece || h.kind == kindPieceQuiet) && p != l.control:
		fresh, err := l.stripes.onPiece(p, h.number, now)
		if err == nil && h.kind == kindPiece {
			l.flush(p) // acknowledges it
		}
		if !fresh {
			return nil, err
		}
		l.considerNearStripe(h.size, now)
		return l.pieces, nil
	case h.kind == kindAck:
		return nil, l.onAck(p, h.number, now)
	case h.kind == kindPing:
		if p.loadBytes > maxControlBacklogBytes {
			return nil, fmt.Errorf("%w: it pings and does not read", ErrProtocol)
		}
		l.sendFrame(p, header{kind: kindPong, number: h.number}, heartbeatPadding[:])
	case h.kind == kindPong:
		if p == l.control {
			l.onPong(h.number, now)
		}
	case h.kind == kindBusy:
		l.liveness.onBusy(now)
	case h.kind == kindWant:
		l.openStripes(int(min(h.number, MaxStripes)))
	default:
		return nil, fmt.Errorf("%w: unexpected frame of kind %d", ErrProtocol, h.kind)
	}
	return nil, nil
}

func (l *Link) onAck(p *pipe, count uint64, now time.Time) error {
	bytes, err := l.stripes.onAck(p, count, now)
	if bytes == 0 {
		return err
	}
	rtt := p.path().latestRTT
	if p.transport() != l.transport {
		rtt = l.congestion.window.rtt // a proxy may end TCP on the way, and its round trip then says nothing of the path
	} else if rtt == 0 {
		rtt = l.liveness.pingRTT
	}
	if l.congestion.onAck(now, bytes, rtt) {
		l.considerStripes(now)
	}
	l.offerRoom()
	return nil
}

func (l *Link) onPong(number uint64, now time.Time) {
	rtt, ok := l.liveness.onPong(number, now)
	if !ok {
		return
	}
	c := &l.congestion
	c.window.noteRTT(rtt)
	if c.urgent.onPong(number, rtt, c.window.minRTT) {
		l.pingBehindControl()
		l.wakeOwner()
	}
}
