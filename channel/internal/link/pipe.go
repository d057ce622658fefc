package link

import (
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
	// setHeartbeat fits the transport's own keep-alive packets to a link's slow heartbeat.
	setHeartbeat(every time.Duration)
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

func newPipe(s stream, withControl bool) *pipe {
	return &pipe{stream: s, withControl: withControl, readEnded: make(chan struct{})}
}

// enqueue adds a piece to what the writer has to send, and to what the peer has to acknowledge.
func (p *pipe) enqueue(pc *piece, now time.Time) {
	if len(p.unacked) == 0 {
		p.progressAt = now
	}
	pc.refs++
	p.usedAt = now
	p.loadBytes += pc.size
	p.queue = append(p.queue, pc)
	p.unacked = append(p.unacked, pc)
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
