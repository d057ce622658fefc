package link

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"time"
)

const (
	// packetBytes is about what one packet holds. Frames up to this size are
	// joined into one write, and handed to QUIC without a goroutine.
	packetBytes     = 1400
	readBufferBytes = 2 << 10
)

// stream is an ordered run of bytes each way: a QUIC stream, a TLS connection
// or memory.
type stream interface {
	io.ReadWriter
	// tryWrite sends all of b if that cannot block, and otherwise none of it.
	tryWrite(b []byte) bool
	path() pathState
	transport() Transport
	// close ends the whole connection that the stream is part of.
	close(reason string)
}

// pathState is what a transport knows of its path. Zero means unknown.
type pathState struct {
	minRTT, latestRTT, smoothedRTT time.Duration
	congestionBytes                int // the transport's own window
	lostPackets                    int
}

// pipe is a stream in use by a link: the one for control frames, or a stripe.
// It has a reading goroutine, and a writing one only while there is something
// to write. Link.mu guards the fields below readEnded.
type pipe struct {
	stream
	withControl bool // a stripe on the same connection as the control frames
	readEnded   chan struct{}

	frames    []byte   // encoded, and waiting for the writer
	queue     []*piece // waiting for the writer
	loadBytes int      // waiting or being written
	writing   bool
	dropped   bool

	unacked    []*piece // in the order sent
	ackedCount uint64
	progressAt time.Time // the last acknowledgement, or when the wait for one began
	usedAt     time.Time // the last piece in either direction

	lostPackets int // at the end of the last round

	receivedCount, reportedCount uint64
}

func newPipe(s stream) *pipe {
	return &pipe{stream: s, readEnded: make(chan struct{})}
}

// sendFrame queues any frame but a piece.
func (l *Link) sendFrame(p *pipe, h header, parts ...[]byte) {
	p.appendFrame(h, parts...)
	l.flush(p)
}

func (p *pipe) appendFrame(h header, parts ...[]byte) {
	before := len(p.frames)
	p.frames = appendFrame(p.frames, h, parts...)
	p.loadBytes += len(p.frames) - before
}

// gather readies the next write: it adds any acknowledgement that is owed, and
// moves small pieces in with the other frames.
func (p *pipe) gather() {
	if p.reportedCount != p.receivedCount {
		p.reportedCount = p.receivedCount
		p.appendFrame(header{kind: kindAck, number: p.receivedCount})
	}
	for len(p.queue) > 0 && len(p.queue[0].Data) <= packetBytes {
		pc := shift(&p.queue)
		p.frames = append(p.frames, pc.Data...)
		pc.unref()
	}
}

// flush sees to it that all that waits on p gets written.
func (l *Link) flush(p *pipe) {
	if p.writing || p.dropped {
		return
	}
	p.gather()
	// A write that cannot block would hide that a stripe is busy, which matters
	// on a long path. On a short one, the hand-off to a goroutine matters more.
	direct := len(p.unacked) == 0 || l.window.near
	if n := len(p.frames); len(p.queue) == 0 && (n == 0 || direct && n <= packetBytes && p.tryWrite(p.frames)) {
		l.sentBytes.Add(int64(n))
		p.frames, p.loadBytes = p.frames[:0], 0
		return
	}
	p.writing = true
	l.running.Go(func() { l.write(p) })
}

// write runs until nothing waits on p. It takes l.mu itself.
func (l *Link) write(p *pipe) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var spare []byte
	for p.gather(); !p.dropped && len(p.frames)+len(p.queue) > 0; p.gather() {
		var pc *piece
		data := p.frames
		if len(data) > 0 {
			p.frames = spare[:0]
		} else {
			pc = shift(&p.queue)
			data = pc.Data
		}
		l.mu.Unlock()
		_, err := p.Write(data)
		l.mu.Lock()
		if err != nil {
			// The reader fails too, and knows better why: it may yet find the peer's reason.
			return
		}
		l.sentBytes.Add(int64(len(data)))
		p.loadBytes -= len(data)
		if pc != nil {
			pc.unref()
		} else {
			spare = data
		}
		l.offerRoom()
	}
	if cap(p.frames) == 0 {
		p.frames = spare[:0]
	}
	if cap(p.frames) > 4*packetBytes {
		p.frames = nil // an idle link keeps no large buffer
	}
	p.writing = false
}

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
	l.live.heardAt = now
	switch {
	case h.kind == kindControl && p == l.control:
		return l.controls, nil
	case (h.kind == kindPiece || h.kind == kindPieceQuiet) && p != l.control:
		fresh, err := l.onPiece(p, h, now)
		if !fresh {
			return nil, err
		}
		return l.pieces, nil
	case h.kind == kindAck:
		return nil, l.onAck(p, h.number, now)
	case h.kind == kindPing:
		if p.loadBytes > maxControlBacklogBytes {
			return nil, fmt.Errorf("%w: it pings and does not read", ErrProtocol)
		}
		l.sendFrame(p, header{kind: kindPong, number: h.number}, heartbeatPadding[:])
	case h.kind == kindPong:
		l.onPong(p, h.number, now)
	case h.kind == kindBusy:
		l.live.excusedAt = now
	case h.kind == kindWant:
		l.openStripes(int(min(h.number, MaxStripes)))
	default:
		return nil, fmt.Errorf("%w: unexpected frame of kind %d", ErrProtocol, h.kind)
	}
	return nil, nil
}

// shift removes the first piece of a list.
func shift(list *[]*piece) *piece {
	pc := (*list)[0]
	(*list)[0] = nil
	if len(*list) == 1 {
		*list = (*list)[:0] // keeps the slot, so that one piece at a time allocates nothing
	} else {
		*list = (*list)[1:]
	}
	return pc
}
