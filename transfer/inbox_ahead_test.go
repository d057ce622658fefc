package transfer

import (
	"bytes"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
)

func TestInboxCopiesAFileWhileItArrives(t *testing.T) {
	body := bytes.Repeat([]byte("0123456789abcde"), minAheadBytes/14)
	h := message.Header{Kind: message.File, Path: "big", Spooled: true, Size: int64(len(body)), Hash: blake3.Sum256(body)}
	half := len(body) / 2
	const undisturbed, removed, dropped, damaged = "undisturbed", "its copy is removed", "the link drops", "it arrives damaged"
	for _, fate := range []string{undisturbed, removed, dropped, damaged} {
		t.Run(fate, func(t *testing.T) {
			q, opts := newInboxTest(t, "")
			q.add(h, string(body))
			swept, deliver := make(chan struct{}, 1), make(chan struct{})
			opts.Consume = func() (Consumer, error) {
				swept <- struct{}{}
				<-deliver
				return q, nil
			}
			s, err := spool.Open(t.TempDir(), func(message.Hash) bool { return true })
			noFolderError(t, err)
			defer s.Close()
			part, err := s.Part("shop", h.Hash.String())
			noFolderError(t, err)
			defer part.Discard()
			in := OpenInbox(opts)
			defer in.Close()
			release := sync.OnceFunc(func() { close(deliver) })
			defer release()
			<-swept

			in.Expect(Expected{h, "shop", s})
			first := bytes.Clone(body[:half])
			if fate == damaged {
				first[0]++
			}
			_, err = part.WriteAt(first, 0)
			noFolderError(t, err)
			var temp string
			var copied os.FileInfo
			awaitFolder(t, func() bool {
				if names, _ := filepath.Glob(filepath.Join(opts.Dir, ".postroad-*")); len(names) == 1 {
					temp = names[0]
					copied, _ = os.Stat(temp)
				}
				return copied != nil && copied.Size() == int64(half/aheadChunk*aheadChunk)
			})
			switch fate {
			case removed:
				noFolderError(t, os.Remove(temp))
			case dropped:
				part.Suspend()
			}
			arrives := fate == undisturbed || fate == removed
			_, _ = part.WriteAt(body[half:], int64(half)) // Finish tells
			if _, err := part.Finish(h.Size, h.Hash); (err == nil) != arrives {
				t.Fatalf("Finish = %v", err)
			}
			if !arrives {
				awaitFolder(t, func() bool { return len(folderContents(opts.Dir)) == 0 })
			}
			if fate == undisturbed {
				noFolderError(t, os.Remove(filepath.Join(q.spool, "0"))) // so only the copy can land
			}

			release()
			q.await(func() bool { return q.left == 0 })
			if got := folderContents(opts.Dir); len(got) != 1 || got["big"] != string(body) {
				t.Fatalf("%d files landed, and big has %d bytes", len(got), len(got["big"]))
			}
		})
	}
}
