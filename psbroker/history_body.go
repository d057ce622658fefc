package psbroker

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/queue"
)

// body brings an item's spooled body into a unit's spool. With neither a pin nor an error, the body is lost.
func (f *fetch) body(ctx context.Context, i *item, unit *queue.Unit) (*spool.Pin, error) {
	if pin := unit.Spool().Pin(i.header.Hash); pin != nil {
		return pin, nil
	}
	var room *queue.Reservation
	err := unit.Update(func(tx *queue.Tx) (err error) {
		standIn := tx.Queue(queue.Name{Kind: queue.Topic, Queue: i.source.Log.Match, Via: viaFetched})
		room, err = tx.Reserve(standIn, queue.Load{Disk: i.header.Size}, queue.StepTransit)
		return err
	}, nil)
	if fault.CodeOf(err) == fault.TooLarge {
		f.lost += i.header.Count()
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer room.Cancel()
	into, err := unit.Spool().Part(spool.Client, "history/"+f.id+"/"+i.header.Hash.String())
	if err != nil {
		return nil, err
	}
	for again := true; again; {
		err = f.download(ctx, i, into)
		if err == nil {
			pin, err := into.Finish(i.header.Size, i.header.Hash)
			if errors.Is(err, spool.ErrMismatch) {
				f.lost += i.header.Count()
				return nil, nil
			}
			return pin, err
		} else if fault.CodeOf(err) == fault.NotFound {
			break
		}
		again, err = f.awaitRetry(ctx, i.source)
		if err != nil {
			into.Suspend()
			return nil, err
		}
	}
	into.Discard()
	f.lost += i.header.Count()
	return nil, nil
}

func (f *fetch) download(ctx context.Context, i *item, into *spool.Part) error {
	pieces, ctx := errgroup.WithContext(ctx)
	pieces.SetLimit(fetchesAtOnce / 4)
	for _, missing := range into.Have().Missing(i.header.Size) {
		for offset := missing.Start; offset < missing.End && ctx.Err() == nil; offset += maxPageBytes {
			pieces.Go(func() error {
				r := bodyRequest{i.source.Log, i.header.Hash[:], offset, min(missing.End-offset, maxPageBytes)}
				data, err := ask(ctx, f.broker, i.source.Node, callBody, r)
				if err == nil {
					_, err = into.WriteAt(data[:min(int64(len(data)), r.Length)], offset)
				}
				return err
			})
		}
	}
	stopped := ctx.Err()
	if err := pieces.Wait(); err != nil {
		return err
	}
	return stopped
}

type bodyRequest struct {
	Log    logID  `json:"log"`
	Hash   []byte `json:"hash"`
	Offset int64  `json:"offset"`
	Length int64  `json:"length"`
}

func (b *Broker) answerBody(_ context.Context, request []byte) ([]byte, error) {
	var r bodyRequest
	if err := decodeRequest(request, &r); err != nil {
		return nil, err
	}
	l, gone := (*b.logs.Load())[r.Log], fault.New(fault.NotFound, "%s no longer has that body", b.self)
	if len(r.Hash) != len(message.Hash{}) || r.Length < 0 || r.Length > maxPageBytes {
		return nil, fault.New(fault.Invalid, "a request for a body needs its hash, and may ask for %d bytes", maxPageBytes)
	} else if l == nil {
		return nil, gone
	}
	file, err := l.unit.OpenBody(message.Hash(r.Hash))
	if err != nil {
		return nil, gone
	}
	defer file.Close()
	data := make([]byte, r.Length)
	if _, err := file.ReadAt(data, r.Offset); err != nil {
		return nil, gone
	}
	return data, nil
}
