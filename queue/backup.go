package queue

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/postroad-mq/postroad/internal/archive"
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

// The frames of a backup. Their kinds are stored, so they never change.
const (
	nodeFrame = 'N' // the data folder's format, and the node's name; always the first
	unitFrame = 'U' // a unit's name; the keys that follow are its own
	keysFrame = 'K' // keys and values of its store
	fileFrame = 'F' // a path in the data folder; the data that follows is its content
	dataFrame = 'D'

	frameBytes = 1 << 20
)

// Backup streams an archive of a running node to w. Each unit is copied as it was at one moment.
func Backup(ctx context.Context, w io.Writer, dir *datadir.Dir, units []*Unit) error {
	onDisk, err := dir.Units()
	if err != nil {
		return err
	}
	for _, name := range onDisk {
		if !slices.ContainsFunc(units, func(u *Unit) bool { return u.Name() == name }) {
			return fault.New(fault.Damaged, "a backup would lack unit %s, which is not open", name).
				WithRemedy("see `postroad status`")
		}
	}
	b := backup{out: archive.NewWriter(w), root: dir.Path}
	if err := b.out.Write(nodeFrame, append(binenc.AppendUint(nil, datadir.Format), dir.Node...)); err != nil {
		return err
	}
	for _, u := range units {
		if err := b.unit(ctx, u); err != nil {
			return fmt.Errorf("back up unit %s: %w", u.Name(), err)
		}
	}
	err = filepath.WalkDir(dir.StateDir(""), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			return b.file(ctx, path)
		} else if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return b.out.Close()
}

type backup struct {
	out  *archive.Writer
	root string
	buf  []byte
}

func (b *backup) unit(ctx context.Context, u *Unit) error {
	// Closing the unit ends the backup, and waits for it.
	if err := u.View(func(*ReadTx) { u.backups.Add(1) }); err != nil {
		return err
	}
	defer u.backups.Done()
	defer u.spool.Freeze()()
	if err := u.Sync(ctx); err != nil {
		return err
	}
	snapshot := u.disk.Snapshot()
	defer snapshot.Close()
	eachKey := func(prefix string, visit func(key string) error) error {
		for from := prefix; ; {
			keys, next, err := snapshot.Next(prefix, from)
			for i := 0; i < len(keys) && err == nil; i++ {
				err = errors.Join(ctx.Err(), u.View(func(*ReadTx) {}))
				if err == nil {
					err = visit(keys[i])
				}
			}
			from = next
			if err != nil || next == "" {
				return err
			}
		}
	}
	if err := b.out.Write(unitFrame, []byte(u.Name())); err != nil {
		return err
	}
	var keys []byte
	err := eachKey("", func(key string) (err error) {
		keys, err = snapshot.Export(keys, key)
		if err == nil && len(keys) >= frameBytes {
			keys, err = keys[:0], b.out.Write(keysFrame, keys)
		}
		return err
	})
	if err == nil {
		err = b.out.Write(keysFrame, keys)
	}
	if err != nil {
		return err
	}
	return eachKey(bodyPrefix, func(key string) error {
		var hash message.Hash
		copy(hash[:], key[len(bodyPrefix):])
		return b.file(ctx, u.spool.Path(hash))
	})
}

// file copies a file of the data folder. One that has gone is left out: for a body, that is damage, which the restored
// node reports as this one would.
func (b *backup) file(ctx context.Context, path string) error {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	name, err := filepath.Rel(b.root, path)
	if err == nil {
		err = b.out.Write(fileFrame, []byte(filepath.ToSlash(name)))
	}
	b.buf = slices.Grow(b.buf, frameBytes)
	for err == nil {
		var n int
		n, err = f.Read(b.buf[:frameBytes])
		if err == nil {
			err = errors.Join(ctx.Err(), b.out.Write(dataFrame, b.buf[:n]))
		} else if errors.Is(err, io.EOF) {
			return nil
		}
	}
	return err
}
