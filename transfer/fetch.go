package transfer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
)

const (
	maxRangeBytes = 256 << 10
	rangesAtOnce  = 4
)

// A RangeReader gets bytes of one body from a node that answers with ReadRange.
type RangeReader func(ctx context.Context, offset, length int64) ([]byte, error)

// Fetch brings the body of a message that no channel is sending into a spool, by its hash, and keeps it there until the
// pin is released. The error is spool.ErrMismatch if the bytes have another hash, and has the code fault.NotFound if
// the other node no longer has them. After any other, a Fetch with the same owner goes on where this one stopped.
func Fetch(ctx context.Context, into *spool.Spool, owner string, h *message.Header, read RangeReader) (*spool.Pin, error) {
	part, err := into.Part(spool.Client, owner+"/"+h.Hash.String())
	if err != nil {
		return nil, err
	}
	switch err := fetchMissing(ctx, part, h.Size, read); {
	case err == nil:
		return part.Finish(h.Size, h.Hash)
	case fault.CodeOf(err) == fault.NotFound:
		part.Discard()
		return nil, err
	default:
		part.Suspend()
		return nil, err
	}
}

func fetchMissing(ctx context.Context, part *spool.Part, size int64, read RangeReader) error {
	reads, running := errgroup.WithContext(ctx)
	reads.SetLimit(rangesAtOnce)
	for _, missing := range part.Have().Missing(size) {
		for offset := missing.Start; offset < missing.End && running.Err() == nil; offset += maxRangeBytes {
			reads.Go(func() error {
				length := min(missing.End-offset, maxRangeBytes)
				data, err := read(running, offset, length)
				if err == nil {
					_, err = part.WriteAt(data[:min(int64(len(data)), length)], offset)
				}
				return err
			})
		}
	}
	return cmp.Or(reads.Wait(), ctx.Err())
}

// ReadRange returns bytes of a body for another node's Fetch. Only a body that is missing or too short gives
// fault.NotFound, since that makes the other node give it up.
func ReadRange(from *spool.Spool, hash message.Hash, offset, length int64) ([]byte, error) {
	if offset < 0 || length < 0 || length > maxRangeBytes || offset > math.MaxInt64-length {
		return nil, fault.New(fault.Invalid, "a request for a body may ask for %d bytes within it", maxRangeBytes)
	}
	data := make([]byte, length)
	file, err := os.Open(from.Path(hash))
	if err == nil {
		defer file.Close()
		_, err = file.ReadAt(data, offset)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
		return nil, fault.New(fault.NotFound, "the node no longer has that body")
	}
	return data, err
}
