package outbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

const (
	batchFiles = 256
	batchBytes = 16 << 20 // a batch ends here, so that confirmed files do not linger behind large ones
)

// A batch is files whose puts share their commits, and whose removals share their syncs.
type batch struct {
	opts    *Options
	remover remover
	sent    *sentList
	puts    []*put
	bytes   int64
}

type put struct {
	file *file
	row  queue.SentFile // with no ID if an earlier release sent the file
	unit *queue.Unit    // that has the put; nil if it was sent before
}

func (b *batch) full() bool { return len(b.puts) >= batchFiles || b.bytes >= batchBytes }

// add starts a file's put, unless it has been sent. It returns a refusal that the files behind must wait for, and
// leaves with the file any failure that is its own.
func (b *batch) add(ctx context.Context, f *file) error {
	err := b.start(ctx, f)
	if code, refused := errors.AsType[fault.Code](err); refused && code != fault.TooLarge && code != fault.Invalid && code != fault.Conflict {
		f.failure = nil
		return err
	}
	if err != nil {
		f.fail(err)
	}
	return nil
}

func (b *batch) start(ctx context.Context, f *file) error {
	dir, token := b.remover.dir, f.version.Token()
	row, sent, err := b.sent.find(dir, f)
	if err != nil {
		return err
	}
	if sent {
		b.puts = append(b.puts, &put{file: f, row: row})
		return nil
	}
	if b.remover.suffix != "" && isMissing(dir, f.name+b.remover.suffix) {
		if b.sent.has(f.version) || isMissing(dir, markerAside(f.name, token)) {
			return folder.ErrChanged
		}
		b.puts = append(b.puts, &put{file: f}) // Earlier releases kept no row, only the marker that they had set aside.
		return nil
	}
	source, err := dir.OpenSource(f.name, f.version)
	if err != nil {
		return err
	}
	defer source.Close()
	p := &put{file: f, row: queue.SentFile{
		ID: f.version.ID(f.name), Name: f.name, Token: token, BirthNanos: source.BirthNanos, Linked: source.Linked,
	}}
	// The id is the one that earlier releases gave, so that the node drops the repeat of a file that they had put.
	h := &message.Header{
		Kind: message.File, Priority: uint8(b.opts.Priority), ID: "outbox-" + p.row.ID, OwnID: true, Topic: b.opts.Topic,
		Receipt: b.opts.Receipt, Size: f.version.Size, Path: f.name, ModTime: source.ModTime, Executable: source.Executable,
	}
	p.unit, err = b.opts.Put(ctx, h, source, func(tx *queue.Tx, stored *message.Header) {
		p.row.Digest = digestOf(stored.Hash)
		b.sent.store(tx, p.row)
	})
	if err == nil {
		b.puts, b.bytes = append(b.puts, p), b.bytes+f.version.Size
	}
	return err
}

// finish waits for the puts, removes their files, and empties the batch.
func (b *batch) finish(ctx context.Context) error {
	puts := b.puts
	b.puts, b.bytes = nil, 0
	if err := b.confirm(ctx, puts); err != nil {
		return err
	}
	// All are checked first, since removing one hard link changes the version of the others.
	var unchanged []*put
	for _, p := range puts {
		if v, err := b.remover.dir.Version(p.file.name); err == nil && v == p.file.version {
			unchanged = append(unchanged, p)
		} else if err == nil || errors.Is(err, fs.ErrNotExist) {
			p.file.fail(folder.ErrChanged)
		} else {
			p.file.fail(err)
		}
	}
	var removed []queue.SentFile
	for _, p := range unchanged {
		if err := b.remover.remove(ctx, p.file); err != nil {
			p.file.fail(fmt.Errorf("it was sent, and cannot be removed: %w", err))
		} else {
			p.file.gone, removed = true, append(removed, p.row)
		}
	}
	if err := b.remover.sync(); err != nil {
		return err
	}
	return b.sent.forget(ctx, removed)
}

// confirm waits until the puts are stored, even if the outbox is closing. A reload may have spread them over two units.
func (b *batch) confirm(ctx context.Context, puts []*put) error {
	var synced *queue.Unit
	for _, p := range puts {
		if p.unit == nil {
			continue
		}
		if p.unit != synced {
			if err := p.unit.Sync(context.WithoutCancel(ctx)); err != nil {
				return err
			}
			synced = p.unit
		}
		b.sent.confirm(p.row)
	}
	return nil
}
