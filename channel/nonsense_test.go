package channel

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/link"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// closedBecause waits until the peer closes l, and returns its reason.
func closedBecause(t *testing.T, l *link.Link) string {
	t.Helper()
	for timeout := time.After(patience); ; {
		select {
		case <-l.Control():
		case <-timeout:
			t.Fatal("the session goes on")
		case <-l.Done():
			if closed, ok := errors.AsType[*link.PeerClosedError](l.Err()); ok {
				return closed.Reason
			}
			t.Fatalf("the link ended without a reason: %v", l.Err())
		}
	}
}

func TestAPeerThatSendsNonsenseLosesOnlyItsSession(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	network := w.load(fmt.Sprintf("topology: star\nhub: hq\nnodes:\n  hq: {listen: %q}\n  good: {}\n  shop: {}\n", w.hq))
	hq, good := newSite(t, "hq").start(network), newSite(t, "good").start(network)
	shop, channel := newSite(t, "shop").open(network), network.Channel("hq", "shop") // never started: the test speaks for it
	good.waitFor(Up, "")
	session := good.session()

	batch := func(h message.Header, seqs ...byte) frame.Frame {
		var block []byte
		for _, step := range seqs {
			block = message.AppendEntry(append(block, 1, step), &message.Entry{Record: must(message.Encode(&h, nil))})
		}
		size := int64(len(block))
		return frame.Frame{Kind: frame.Batch, Flow: 1, Cost: size + 512*int64(len(seqs)), Size: size + 1, Data: append(block, 0)}
	}
	var opens, calls []frame.Frame
	for i := range uint64(4096) {
		opens = append(opens, frame.Frame{Kind: frame.Open, Flow: 2 + i, Name: queue.FlowID{To: "nowhere"}})
		calls = append(calls, frame.Frame{Kind: frame.Call, Number: i, Last: true, Data: []byte("\x04hang\x00")})
	}
	bomb := []byte("\x80\x80\x80\x80\x04\x00a" + "\xff\xff\xff\x7f\x02")
	for want, frames := range map[string][]frame.Frame{
		"unknown or malformed":      {{Kind: 200}},
		"out of place":              {{Kind: frame.Hello}},
		"bytes of credit":           {{Kind: frame.Batch, Flow: 1, Cost: 1 << 50, Size: 1 << 50, Data: []byte("x")}},
		"impossible size":           {{Kind: frame.Batch, Flow: 1, Cost: 1000, Size: 1 << 50, Data: []byte("x")}},
		"does not fit":              {{Kind: frame.Batch, Flow: 1, Cost: 1000, Size: 100, Offset: 100, Data: []byte("x")}},
		"malformed or too large":    {{Kind: frame.Batch, Flow: 1, Cost: 1000, Size: int64(len(bomb)), Data: bomb}},
		"1099511627776 bytes":       {{Kind: frame.Want, Flow: 1, Returned: 1 << 40}},
		"another priority":          {batch(message.Header{Priority: 9}, 1)},
		"message 1 follows":         {batch(normal, 1, 0)},
		"malformed record":          {batch(message.Header{Priority: 4, Size: 1 << 40}, 1)},
		"which is not open":         {{Kind: frame.Gone, Flow: 2}},
		"which was never opened":    {{Kind: frame.Ack, Flow: 1, Seq: 1 << 40}},
		"more than 4096 flows":      opens,
		"more than 64 at once":      calls[:maxCalls+1],
		"request that is too large": slices.Repeat([]frame.Frame{{Kind: frame.Call, Data: make([]byte, 60<<10)}}, 20),
		"was not asked for":         {{Kind: frame.Reply, Number: 1, Data: []byte{0}}},
	} {
		c := must(shop.dial(t.Context(), channel, channel.Lines))
		send := func(f frame.Frame) { c.link.SendControl(f.AppendHead(nil), f.Data) }
		send(frame.Frame{Kind: frame.Open, Flow: 1, Name: queue.FlowID{To: "orders", Priority: 4}})
		for opened := false; !opened; {
			opened = must(frame.Decode((<-c.link.Control()).Data)).Kind == frame.Opened
		}
		for _, f := range frames {
			send(f)
		}
		if reason := closedBecause(t, c.link); !strings.Contains(reason, want) {
			t.Errorf("closed because %q, want %q", reason, want)
		}
	}

	future, forged := shop.newHello(channel, w.hq), shop.newHello(channel, w.hq)
	future.Oldest, future.Newest, forged.From = 5, 6, "good"
	for want, hello := range map[string][]byte{
		"upgrade the older one": must(json.Marshal(future)), "certificates are those": must(json.Marshal(forged)), "not a hello": nil,
	} {
		l, _, err := shop.dialLines(t.Context(), channel, channel.Lines)
		must(l, err).SendControl([]byte{byte(frame.Hello)}, hello)
		if reason := closedBecause(t, l); !strings.Contains(reason, want) {
			t.Errorf("closed because %q, want %q", reason, want)
		}
	}

	good.put("hq", "orders", normal, random(1, message.MaxInline))
	hq.expect("orders", random(1, message.MaxInline))
	if good.session() != session {
		t.Error("another channel lost its session")
	}
}

func FuzzHello(f *testing.F) {
	f.Add([]byte("\x01" + `{"oldest":1,"newest":1,"from":"shop","to":"hq","line":"a\nb","codecs":["x"],"later":{}}`))
	f.Fuzz(func(t *testing.T, b []byte) {
		if g, err := decodeHello(b); err == nil && bytes.ContainsAny([]byte(g.Line+g.Digest+g.Release), "\n\x1b") {
			t.Errorf("control characters in %+v", g)
		}
	})
}
