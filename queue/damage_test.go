package queue

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

const marker = "flip the byte after this"

// flip damages every file of the unit that has the marker.
func (r *rig) flip() {
	flipped := false
	r.must(filepath.WalkDir(r.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() == "BALLAST" {
			return err
		}
		data, err := os.ReadFile(path)
		if at := bytes.Index(data, []byte(marker)); at >= 0 {
			data[at+len(marker)] ^= 1
			flipped, err = true, os.WriteFile(path, data, 0o600)
		}
		return err
	}))
	equal(r.t, "a file has the marker", flipped, true)
}

func (r *rig) wantDamage(text string) {
	r.t.Helper()
	if said := strings.Join(r.said(event.Damage), "\n"); !strings.Contains(said, text) {
		r.t.Fatalf("the events do not say %q:\n%s", text, said)
	}
}

func TestDamagedSegmentIsReportedAndPassedOver(t *testing.T) {
	for name, size := range map[string]int{"in a table": 10, "in the value log": 10_000} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(r *rig) { r.policy.Ordered = true })
			body := append([]byte(marker), make([]byte, size)...)
			r.put(orders, message.Header{ID: "before"})
			r.must(r.offer(orders, StepPut, r.draft(message.Header{}, body), r.draft(message.Header{}, nil)))
			r.must(r.offer(orders, StepPut, r.draft(message.Header{ID: "after"}, make([]byte, size))))
			r.must(r.Close())
			r.flip()
			r.start()
			equal(t, "delivered", strings.Join(r.drain(orders), " "), "before after")
			r.wantDamage("queue orders@hq, priority 0: the messages numbered 2 to 3 are damaged")
			stats := r.stats(orders)
			equal(t, "held, damaged, used", [3]int64{stats.Messages, stats.Damaged, r.Status().UsedBytes}, [3]int64{0, 2, 0})
		})
	}
}

func TestMissingSegmentIsReported(t *testing.T) {
	r := newRig(t)
	for _, id := range []string{"a", "b", "c"} {
		r.put(orders, message.Header{ID: id})
	}
	r.must(r.UpdateWait(t.Context(), func(*Tx) error {
		r.disk.Delete(r.onDisk.keys(segmentPrefix, "", -1)[1])
		return nil
	}))
	r.restart(0)
	equal(t, "delivered", strings.Join(r.drain(orders), " "), "a c")
	r.wantDamage("numbered 2 to 2")
	equal(t, "held", r.stats(orders).Messages, 0)
}

func TestDamagedBodyIsReportedAndPassedOver(t *testing.T) {
	r := newRig(t, func(r *rig) { r.policy.Ordered = true })
	d, release := r.spooled(message.Header{ID: "file"}, []byte(marker+"."))
	r.must(r.offer(orders, StepPut, d, r.draft(message.Header{ID: "after"}, nil)))
	release()
	r.must(r.Close())
	r.flip()
	r.start()
	c := r.consume(orders, everything)
	if _, err := c.Open(r.expect(c, "file#1")[0].Tag); !errors.Is(err, fault.Damaged) {
		t.Fatalf("Open = %v", err)
	}
	r.wantDamage("queue orders@hq, priority 0: the messages numbered 1 to 1 are damaged")
	r.must(r.settle(c, message.Ack, r.expect(c, "after#1")...))
	equal(t, "used", r.Status().UsedBytes, 0)
}

func TestOversizedUpdateIsCommitted(t *testing.T) {
	r := newRig(t)
	headers := make([]message.Header, 6000)
	for i := range headers {
		id := "own " + r.ids.Next()
		headers[i] = message.Header{ID: id, Key: id, Name: id}
	}
	r.put(orders, headers...)
	r.crash()
	equal(t, "messages", len(r.drain(orders)), len(headers))
}
