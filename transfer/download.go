package transfer

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/ranges"
	"github.com/postroad-mq/postroad/internal/spool"
)

// MaxFetchRanges is the most runs of bytes that one request names. They fit a control frame.
const MaxFetchRanges = 2048

const (
	maxQueuedBytes = 2 << 20 // of chunks that wait for the disk, in one session
	minChunkCost   = 1 << 10 // what a queued chunk counts as, however small
	maxRuns        = 8192    // more than a spool's part takes
	// slowAfter tells a body that is worth passing on while it arrives from one that is there at once.
	slowAfter = 100 * time.Millisecond
)

// A Loop is the goroutine that owns a state machine.
type Loop interface {
	Now() time.Time
	// Go runs work, which may wait for the disk, somewhere else. It then runs then on the loop.
	Go(work, then func())
}

// Downloads are the bodies that one session is receiving.
type Downloads struct {
	loop     Loop
	byBody   map[bodyKey]*download
	byNumber map[uint64]*download
	last     uint64
	queued   int
}

type bodyKey struct {
	spool Spool
	hash  message.Hash
	size  int64
}

// A download is one body on its way into a spool. Messages with the same body share it.
type download struct {
	all *Downloads
	bodyKey
	claims   []*Claim
	progress Progress

	busy    bool   // a job has the part
	number  uint64 // of the request, while chunks are taken
	part    Part
	have    ranges.Set // written or queued
	queue   []chunk
	pin     *Pin
	firstAt time.Time // when the first chunk of this request came
	slow    bool      // the claims were told
	retried bool
	discard bool
}

type chunk struct {
	offset  int64
	data    []byte
	release func()
}

// A Claim is one message's need of a body. Fetch, Slow and Done are called on the loop.
type Claim struct {
	// Begun is called in a job, for one claim of a body, when its part has opened with nothing in it.
	Begun func()
	// Fetch asks the sender for these bytes, under this number. A later call takes the place of an earlier one.
	Fetch func(number uint64, missing ranges.Set)
	// Slow says that chunks have been arriving for a while, and more are to come. It is called once for each Fetch.
	Slow func()
	// Done says that the body is in the spool, where it stays until Release. Or it says why not, which ends the
	// claim: an error with the code fault.Invalid is final, and any other may pass.
	Done func(error)

	download *download
}

// NewDownloads returns an empty set.
func NewDownloads(loop Loop) *Downloads {
	return &Downloads{loop: loop, byBody: map[bodyKey]*download{}, byNumber: map[uint64]*download{}}
}

// Claim gets a body into s, resuming whatever an earlier attempt has left there.
func (ds *Downloads) Claim(c *Claim, s Spool, hash message.Hash, size int64) {
	key := bodyKey{s, hash, size}
	d := ds.byBody[key]
	if d == nil {
		d = &download{all: ds, bodyKey: key}
		ds.byBody[key] = d
	}
	c.download, d.claims, d.discard = d, append(d.claims, c), false
	switch {
	case d.pin != nil:
		c.Done(nil)
	case d.number != 0:
		c.Fetch(d.number, d.missing())
		if d.slow {
			c.Slow()
		}
	default:
		d.step()
	}
}

// Release ends the claim. If it was the last, an unfinished body is kept for a resume or else discarded.
func (c *Claim) Release(discard bool) {
	if d := c.download; d != nil {
		c.download, d.discard = nil, discard
		d.claims = slices.DeleteFunc(d.claims, func(other *Claim) bool { return other == c })
		d.step()
	}
}

// Progress returns how far the body has come.
func (c *Claim) Progress() Progress {
	if c.download == nil {
		return Progress{}
	}
	return c.download.progress
}

// Full reports whether the disk is behind, so that no more chunks should be taken for now.
func (ds *Downloads) Full() bool { return ds.queued >= maxQueuedBytes }

// Write takes a chunk, and calls release when it no longer needs data. It passes over chunks of requests that have
// ended, and bytes that it has: those may have been hashed already.
func (ds *Downloads) Write(number uint64, offset int64, data []byte, release func()) error {
	d := ds.byNumber[number]
	if d == nil {
		release()
		return nil
	}
	end := offset + int64(len(data))
	if end > d.size || len(d.have) > maxRuns {
		return fmt.Errorf("bytes %d to %d do not fit a body of %d bytes in %d runs", offset, end, d.size, len(d.have))
	}
	at, first := offset, len(d.queue)
	add := func(to int64) {
		if at < to {
			d.queue = append(d.queue, chunk{offset: at, data: data[at-offset : to-offset]})
			d.progress.Done += to - at
		}
	}
	for _, r := range d.have[sort.Search(len(d.have), func(i int) bool { return d.have[i].End > offset }):] {
		if r.Start >= end {
			break
		}
		add(r.Start)
		at = r.End
	}
	add(end)
	if len(d.queue) == first {
		release()
		return nil
	}
	d.queue[len(d.queue)-1].release = release
	ds.queued += cost(d.queue[first:])
	d.have.Add(offset, end)
	d.noteChunk()
	d.step()
	return nil
}

func (d *download) noteChunk() {
	switch now := d.all.loop.Now(); {
	case d.firstAt.IsZero():
		d.firstAt = now
	case !d.slow && now.Sub(d.firstAt) >= slowAfter && d.progress.Done < d.size:
		d.slow = true
		for _, c := range d.claims {
			c.Slow()
		}
	}
}

// cost counts by capacity, since a short slice keeps its whole chunk in memory.
func cost(chunks []chunk) (bytes int) {
	for _, c := range chunks {
		bytes += max(cap(c.data), minChunkCost)
	}
	return bytes
}

func (d *download) missing() ranges.Set {
	missing := d.have.Missing(d.size)
	if len(missing) > MaxFetchRanges {
		missing[MaxFetchRanges-1].End = missing.End()
		missing = missing[:MaxFetchRanges]
	}
	return missing
}

// step starts the job that is due, unless one is running.
func (d *download) step() {
	switch {
	case d.busy:
	case len(d.queue) > 0:
		d.write()
	case len(d.claims) == 0, d.part != nil && d.number == 0: // no one needs it, or a write has failed
		d.close()
	case d.pin != nil:
	case d.part == nil:
		d.open()
	case d.have.Prefix() >= d.size:
		d.finish()
	}
}

func (d *download) run(work, then func()) {
	d.busy = true
	d.all.loop.Go(work, func() {
		then()
		d.busy = false
		d.step()
	})
}

func (d *download) open() {
	var pin *Pin
	var part Part
	var err error
	begun := d.claims[0].Begun
	d.run(func() {
		pin = d.spool.Pin(d.hash)
		if pin != nil && pin.Size == d.size {
			return
		} else if pin != nil {
			pin.Release() // the copy here is damaged, or the record is wrong; fetching it tells which
			pin = nil
		}
		part, err = d.spool.Part(d.hash)
		if err == nil && len(part.Have()) == 0 {
			begun()
		}
	}, func() {
		d.pin, d.part = pin, part
		if part == nil {
			d.end(err)
			return
		}
		d.have = part.Have()
		d.progress = startProgress(d.have.Len(), d.all.loop.Now())
		d.all.last++
		d.number, d.all.byNumber[d.all.last] = d.all.last, d
		for _, c := range d.claims {
			c.Fetch(d.number, d.missing())
		}
	})
}

func (d *download) write() {
	chunks, part := d.queue, d.part
	d.queue = nil
	var err error
	d.run(func() {
		for _, c := range chunks {
			if err == nil {
				_, err = part.WriteAt(c.data, c.offset)
			}
			if c.release != nil {
				c.release()
			}
		}
	}, func() {
		d.all.queued -= cost(chunks)
		if err != nil {
			d.all.queued -= cost(d.queue)
			d.queue = nil
			d.end(err)
		}
	})
}

func (d *download) finish() {
	d.stopChunks()
	part := d.part
	d.part = nil
	var pin *Pin
	var err error
	d.run(func() { pin, err = part.Finish(d.size, d.hash) }, func() {
		d.pin = pin
		switch {
		case !errors.Is(err, spool.ErrMismatch):
			d.end(err)
		case d.retried:
			d.end(fault.New(fault.Invalid, "its body arrived twice with another hash than its own, so the sender's copy is damaged").
				WithRemedy("check that disk, and put it again"))
		}
		d.retried = errors.Is(err, spool.ErrMismatch) && !d.retried // the part is gone, so step starts from scratch
	})
}

// end tells the claims of the outcome.
func (d *download) end(err error) {
	d.stopChunks()
	claims := slices.Clone(d.claims)
	if err != nil {
		d.claims = nil
		if !errors.Is(err, fault.Invalid) {
			err = fmt.Errorf("a body cannot be written to the spool: %w", err)
		}
		for _, c := range claims {
			c.download = nil
		}
	}
	for _, c := range claims {
		if err != nil || c.download != nil {
			c.Done(err)
		}
	}
}

func (d *download) stopChunks() {
	delete(d.all.byNumber, d.number)
	d.number, d.firstAt, d.slow = 0, time.Time{}, false
}

// close lets go of what the download holds. A claim that comes meanwhile opens it again.
func (d *download) close() {
	d.stopChunks()
	pin, part, discard := d.pin, d.part, d.discard
	d.pin, d.part = nil, nil
	switch {
	case pin != nil:
		d.run(pin.Release, func() {})
	case part != nil && discard:
		d.run(part.Discard, func() {})
	case part != nil:
		d.run(part.Suspend, func() {})
	default:
		delete(d.all.byBody, d.bodyKey)
	}
}
