package receive

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
)

// placeOf returns where a file lands, below --out.
func (t *taker) placeOf(d *client.Delivery) string {
	return folder.Fields{Name: d.File.Name, Origin: d.Origin, ID: d.ID, PutAt: d.PutAt}.Expand(t.path, time.Now())
}

// download writes a file under a temporary name. A large one has the same name at each try, and so can be resumed.
func (t *taker) download(ctx context.Context, d *client.Delivery) (*folder.Part, error) {
	if err := folder.CheckName(t.placeOf(d)); err != nil {
		return nil, &messageFailure{err}
	}
	if t.dir == nil {
		dir, err := folder.Open(t.out)
		if err != nil {
			return nil, fmt.Errorf("--out: %w", err)
		}
		t.dir = dir
	}
	resumable := t.resumeAs != "" && d.File.BLAKE3 != "" && d.Size > message.MaxInline
	token := rand.Text()
	if resumable {
		sum := blake3.Sum256(fmt.Appendf(nil, "%q %q %q %s", t.resumeAs, d.Origin, d.ID, d.File.BLAKE3))
		token = hex.EncodeToString(sum[:16])
	}
	part := t.dir.Part("get-" + token)
	resumedAt, err := t.fetch(ctx, d, part)
	if errors.Is(err, client.ErrDamaged) && resumedAt > 0 && part.Discard() == nil {
		_, err = t.fetch(ctx, d, part) // What an earlier try left may have been the damaged piece.
	}
	if err == nil {
		return part, nil
	}
	if !resumable || errors.Is(err, client.ErrDamaged) {
		_ = part.Discard() // err is the one to report.
	}
	if errors.Is(err, client.ErrDamaged) {
		return nil, &messageFailure{err}
	}
	return nil, fmt.Errorf("%s: %w", d.File.Name, err)
}

func (t *taker) fetch(ctx context.Context, d *client.Delivery, part *folder.Part) (resumedAt int64, err error) {
	content, resumedAt, err := openRest(ctx, d, part)
	if err != nil {
		return resumedAt, err
	}
	defer content.Close()
	if resumedAt > 0 {
		t.tty.Notef("resuming %s at %d%%", d.File.Name, 100*resumedAt/d.Size)
	}
	bar := t.tty.NewProgress(d.File.Name)
	defer bar.Clear()
	var in io.Reader = bar.Reader(content, resumedAt, d.Size)
	var hash *blake3.Hasher
	if t.tty.JSON && d.File.BLAKE3 == "" { // A group's member comes without one.
		hash = blake3.New()
		in = io.TeeReader(in, hash)
	}
	err = part.Write(ctx, resumedAt, in, folder.Attributes{ModTime: d.File.ModTime, Executable: d.File.Executable})
	if hash != nil {
		d.File.BLAKE3 = hex.EncodeToString(hash.Sum(nil))
	}
	return resumedAt, err
}

// openRest returns the content that part does not have yet, and its offset.
func openRest(ctx context.Context, d *client.Delivery, part *folder.Part) (content io.ReadCloser, offset int64, err error) {
	if have, err := part.Open(); err == nil {
		defer have.Close()
		if info, err := have.Stat(); err == nil && info.Size() > 0 && info.Size() <= d.Size {
			content, err := d.Resume(ctx, io.LimitReader(have, info.Size()))
			return content, info.Size(), err
		}
	}
	content, err = d.Open(ctx)
	return content, 0, err
}

// landFiles gives the batch's files their names, durably. A message whose name cannot be written leaves the batch.
func (t *taker) landFiles(ctx context.Context) error {
	var parts []*folder.Part
	for _, o := range t.batch {
		if o.part != nil {
			parts = append(parts, o.part)
		}
	}
	if len(parts) == 0 {
		return nil
	}
	if err := t.dir.Flush(parts...); err != nil {
		return err
	}
	for i := 0; i < len(t.batch); i++ {
		o := &t.batch[i]
		if o.part == nil {
			continue
		}
		name, err := o.part.Place(t.placeOf(o.Delivery))
		if err == nil {
			o.name, o.path = name, filepath.Join(t.out, filepath.FromSlash(name))
			continue
		}
		held := slices.Index(t.held, o.whole)
		alone := errors.Is(err, folder.ErrName) || errors.Is(err, folder.ErrInTheWay) // the other files can land
		if held < 0 || !alone {
			t.removeLanded()
			if alone {
				return &messageFailure{err}
			}
			return err
		}
		if err := errors.Join(o.part.Discard(), t.returnForRetry(ctx, o.whole, err)); err != nil {
			return err
		}
		t.held, t.batch = slices.Delete(t.held, held, held+1), slices.Delete(t.batch, i, i+1)
		i--
	}
	return t.dir.Sync()
}

// removeLanded takes back the files of a batch that will be delivered again, so that the retry makes no second copy.
func (t *taker) removeLanded() {
	for _, o := range t.batch {
		if o.path != "" {
			_ = t.dir.Remove(o.name) // A command may have moved it.
		}
	}
}
