package queue

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/store"
)

// A faultyTable fails the reads of keys with a prefix.
type faultyTable struct {
	store.Table
	prefix string
	err    error
}

func (t faultyTable) Get(key string) ([]byte, error) {
	if strings.HasPrefix(key, t.prefix) {
		return nil, t.err
	}
	return t.Table.Get(key)
}

func (r *rig) failReads(prefix string, err error) {
	r.must(r.View(func(*ReadTx) { r.onDisk.Table = faultyTable{r.disk, prefix, err} }))
}

func TestReadErrorDeletesNothing(t *testing.T) {
	for _, prefix := range []string{segmentPrefix, statePrefix, notePrefix, bodyPrefix} {
		t.Run(prefix, func(t *testing.T) {
			r := newRig(t)
			file, release := r.spooled(message.Header{ID: "file"}, []byte("content"))
			r.must(r.offer(orders, StepPut, file, r.draft(message.Header{ID: "plain"}, nil)))
			release()
			r.must(r.UpdateWait(t.Context(), func(tx *Tx) error { IDTable.Set(tx.Notes(false), "k", nil); return nil }))
			r.restart(0)

			r.failReads(prefix, syscall.EIO)
			err := r.UpdateWait(t.Context(), func(tx *Tx) error {
				if !IDTable.Has(tx.Notes(false), "k") {
					IDTable.Delete(tx.Notes(false), "k")
				}
				tx.Browse(tx.Queue(orders), &Cursor{}, everything, func(m *Stored) bool { tx.Remove(m); return true })
				return nil
			})
			if err == nil {
				t.Fatal("an update whose read failed was confirmed")
			}
			<-r.Failed()
			equal(t, "Close gives the cause", errors.Is(r.Close(), syscall.EIO), true)

			r.start()
			r.must(r.View(func(tx *ReadTx) { equal(t, "the note is there", IDTable.Has(tx.Notes(false), "k"), true) }))
			c := r.consume(orders, everything)
			body, err := c.Open(r.expect(c, "file#1 plain#1")[0].Tag)
			r.must(err)
			r.must(body.Close())
			equal(t, "damage events", len(r.said(event.Damage)), 0)
		})
	}
}

// The peer's mark would pass the unread message, which would then be taken for delivered.
func TestFlowStopsAtAMessageThatCannotBeRead(t *testing.T) {
	h := &hop{from: newRig(t), to: newRig(t)}
	h.from.put(toShop, message.Header{ID: "on disk"})
	h.from.restart(0)
	h.from.put(toShop, message.Header{ID: "in the cache"})
	h.connect()
	h.from.quiesce()
	h.from.failReads(segmentPrefix, syscall.EIO)
	equal(t, "messages offered", len(h.offered(1<<20)), 0)
	equal(t, "Close gives the cause", errors.Is(h.from.Close(), syscall.EIO), true)

	h.from.start()
	h.connect()
	h.flush()
	equal(t, "arrived", strings.Join(h.to.list(orders), ", "), "on disk, in the cache")
}

func TestReadThatMeetsDamageWritesNothing(t *testing.T) {
	r := newRig(t)
	r.put(orders, message.Header{ID: "a"})
	r.must(r.UpdateWait(t.Context(), func(tx *Tx) error { IDTable.Set(tx.Notes(false), "k", nil); return nil }))
	r.restart(0)
	r.failReads("", store.ErrDamaged)
	r.must(r.View(func(tx *ReadTx) {
		equal(t, "the note is there", IDTable.Has(tx.Notes(false), "k"), false)
		equal(t, "oldest age", tx.OldestAge(tx.Queue(orders)), 0)
		equal(t, "there is something to commit", r.committer.pending(), false)
	}))
	r.quiesce()
	r.wantDamage(`the note "id/k" is lost`)
	r.wantDamage("numbered 1 to 1 are damaged")
	equal(t, "held", r.stats(orders).Messages, 0)
}

func TestDamagedStateDeliversAgain(t *testing.T) {
	r := newRig(t)
	r.put(orders, message.Header{ID: "a"}, message.Header{ID: "b"})
	c := r.consume(orders, everything)
	r.must(r.settle(c, message.Ack, r.take(c, 1)...))
	r.restart(0)
	r.failReads(statePrefix, store.ErrDamaged)
	equal(t, "delivered", strings.Join(r.drain(orders), " "), "a b")
	r.wantDamage("may be delivered again")
	equal(t, "used", r.Status().UsedBytes, 0)
}

func TestUnreadableBodyWaits(t *testing.T) {
	r := newRig(t, func(r *rig) { r.policy.Retries = 0 })
	file, release := r.spooled(message.Header{ID: "file"}, []byte("content"))
	r.must(r.offer(orders, StepPut, file))
	release()
	path, away := r.Spool().Path(file.header.Hash), filepath.Join(r.dir, "away")
	r.must(os.Rename(path, away))
	c := r.consume(orders, everything)
	if _, err := c.Open(r.expect(c, "file#1")[0].Tag); !errors.Is(err, fault.LeaseLost) {
		t.Fatalf("Open = %v", err)
	}
	r.must(os.Rename(away, path))
	r.advance(unreadableWait)
	body, err := c.Open(r.expect(c, "file#1")[0].Tag)
	r.must(err)
	r.must(body.Close())
}

func TestDamagedBodyIsKeptAside(t *testing.T) {
	r := newRig(t)
	file, release := r.spooled(message.Header{ID: "file"}, []byte("content"))
	r.must(r.offer(orders, StepPut, file, file))
	release()
	r.must(os.WriteFile(r.Spool().Path(file.header.Hash), []byte("c0ntent"), 0o600))
	c := r.consume(orders, everything)
	for _, d := range r.expect(c, "file#1 file#1") {
		if _, err := c.Open(d.Tag); !errors.Is(err, fault.Damaged) {
			t.Fatalf("Open = %v", err)
		}
	}
	path := filepath.Join(r.dir, spoolName, "damaged", file.header.Hash.String())
	r.wantDamage(path)
	kept, err := os.ReadFile(path)
	r.must(err)
	equal(t, "kept", string(kept), "c0ntent")
}
