package inbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/test/rig"
	"github.com/postroad-mq/postroad/transfer"
)

func TestCopiesAFileWhileItArrives(t *testing.T) {
	body := bytes.Repeat([]byte("0123456789abcde"), minEarlyBytes/14)
	h := message.Header{Kind: message.File, Path: "big", Spooled: true, Size: int64(len(body)), Hash: blake3.Sum256(body)}
	half := len(body) / 2
	const undisturbed, removed, dropped, damaged = "undisturbed", "its copy is removed", "the link drops", "it arrives damaged"
	for _, fate := range []string{undisturbed, removed, dropped, damaged} {
		t.Run(fate, func(t *testing.T) {
			s, err := spool.Open(t.TempDir(), func(message.Hash) bool { return true })
			rig.Must(t, err)
			defer s.Close()
			part, err := s.Part("shop", h.Hash.String())
			rig.Must(t, err)
			defer part.Discard()
			location := folder.Location{Dir: t.TempDir(), FileMode: 0o640, StateDir: t.TempDir()}
			copier := newEarlyCopier(location, tokens{owner: "owner"}, slog.New(slog.DiscardHandler))
			ctx, stop := context.WithCancel(t.Context())
			var wg sync.WaitGroup
			defer wg.Wait()
			defer stop()
			wg.Go(func() { copier.run(ctx) })

			copier.expect(transfer.Expected{Header: h, Peer: "shop", Spool: s})
			first := bytes.Clone(body[:half])
			if fate == damaged {
				first[0]++
			}
			_, err = part.WriteAt(first, 0)
			rig.Must(t, err)
			var temp string
			var copied os.FileInfo
			rig.Until(t, func() error {
				if names, _ := filepath.Glob(filepath.Join(location.Dir, ".postroad-*")); len(names) == 1 {
					temp = names[0]
					copied, _ = os.Stat(temp)
				}
				if copied == nil || copied.Size() != int64(half/earlyChunk*earlyChunk) {
					return errors.New("the first half is not copied")
				}
				return nil
			})
			switch fate {
			case removed:
				rig.Must(t, os.Remove(temp))
			case dropped:
				part.Suspend()
			}
			arrives := fate == undisturbed || fate == removed
			_, _ = part.WriteAt(body[half:], int64(half)) // Finish tells
			if _, err := part.Finish(h.Size, h.Hash); (err == nil) != arrives {
				t.Fatalf("Finish = %v", err)
			}
			dir, err := location.Open()
			rig.Must(t, err)
			defer dir.Close()
			taken := copier.take(ctx, dir, &h)
			if (taken != nil) != (fate == undisturbed) {
				t.Fatalf("take = %v", taken)
			}
			if taken == nil {
				rig.Until(t, func() error {
					if left, err := os.ReadDir(location.Dir); err != nil || len(left) > 0 {
						return fmt.Errorf("the folder holds %v: %w", left, err)
					}
					return nil
				})
			} else if got, err := os.ReadFile(dir.Path(taken.Name())); err != nil || !bytes.Equal(got, body) {
				t.Fatalf("the copy has %d bytes: %v", len(got), err)
			}
		})
	}
}
