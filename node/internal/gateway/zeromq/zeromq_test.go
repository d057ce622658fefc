package zeromq

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/gateway/memory"
)

func encode(frames ...string) (b []byte) {
	for i, frame := range frames {
		b = append(appendFrameHead(b, byte(min(len(frames)-1-i, flagMore)), int64(len(frame))), frame...)
	}
	return b
}

func reader(b []byte) *gateway.Reader { return newReader(iotest.OneByteReader(bytes.NewReader(b))) }

func TestTopicsOfMessages(t *testing.T) {
	for _, c := range []struct {
		frames      []string
		strict      bool
		topic, body string
	}{
		{[]string{"a.b,1,2"}, false, "a.b", "1,2"},
		{[]string{"a.b", "1", "", "2"}, false, "a.b", "12"},
		{[]string{"a-b,"}, false, "a-b", ""},
		{[]string{"a-b,1"}, true, rawTopic, "a-b,1"},
		{[]string{"word"}, false, rawTopic, "word"},
		{[]string{"a.*,1"}, false, rawTopic, "a.*,1"},
		{[]string{"", "1"}, false, rawTopic, "1"},
	} {
		p, err := readPacket(reader(encode(c.frames...)), 100)
		if err != nil {
			t.Fatal(err)
		}
		if put := publication(&p, c.strict); put.Header.Topic != c.topic || string(put.Body) != c.body {
			t.Errorf("%q is %q on %s", c.frames, put.Body, put.Header.Topic)
		}
	}
}

func TestReadPacketRefuses(t *testing.T) {
	for data, want := range map[string]fault.Code{
		"\x02\xff\xff\xff\xff\xff\xff\xff\xff":    fault.TooLarge,
		"\x06\x00\x00\x00\x00\x00\x01\x00\x00":    fault.TooLarge,
		"\x01\x03abc\x00\x02":                     fault.TooLarge,
		strings.Repeat("\x01\x00", maxFrames+1):   fault.TooLarge,
		"\x08":                                    fault.Invalid,
		"\x04\x01\x05":                            fault.Invalid,
		"\x01\x00" + string(command("PING", nil)): fault.Invalid,
	} {
		if _, err := readPacket(reader([]byte(data)), 4); !errors.Is(err, want) {
			t.Errorf("%.20q gives %v, want %v", data, err, want)
		}
	}
}

// Whatever message is read comes back as the same frames, and every prefix of it subscribes to its topic.
func FuzzMessagesKeepTheirFrames(f *testing.F) {
	f.Add(encode("prices.eur,1,2"))
	f.Add(encode("价格.a", "", strings.Repeat("\x00", 300)))
	f.Add(encode("no topic", "x"))
	f.Add(encode(""))
	f.Add(command("PING", []byte{0, 0}))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := readPacket(reader(data), 1000)
		if err != nil || p.command != "" {
			return
		}
		put := publication(&p, false)
		put.Header.Size = int64(len(put.Body))
		framing, ok := framingOf(&put.Header)
		if !ok {
			t.Fatalf("no framing in %+v", put.Header)
		}
		var sent bytes.Buffer
		out := bufio.NewWriter(&sent)
		err = errors.Join(framing.write(out, bytes.NewReader(put.Body)), out.Flush())
		back, readErr := readPacket(newReader(&sent), 1000)
		if err != nil || readErr != nil || !bytes.Equal(back.data, p.data) || !slices.Equal(back.sizes, p.sizes) {
			t.Fatalf("%+v comes back as %+v, %v, %v", p, back, err, readErr)
		}
		head := framing.head(put.Body)
		if head != string(p.data[:p.sizes[0]]) {
			t.Fatalf("the first frame of %+v is taken for %q", p, head)
		}
		for n := range len(head) + 1 {
			if patterns := patternsFor(head[:n]); !slices.ContainsFunc(patterns, func(p string) bool { return names.MatchTopic(p, put.Header.Topic) }) {
				t.Fatalf("the prefix %q gives %q, which lack %s", head[:n], patterns, put.Header.Topic)
			}
		}
	})
}

// Parts can come from any client, and must neither break the stream nor change the topic.
func FuzzParts(f *testing.F) {
	f.Add([]byte{byte(formTopic), 1, 2}, []byte("abc"))
	f.Add([]byte{byte(formRaw), 3}, []byte("b,c"))
	f.Fuzz(func(t *testing.T, parts, body []byte) {
		framing, ok := framingOf(&message.Header{Topic: "a", Size: int64(len(body)), Parts: parts})
		if !ok {
			return
		}
		var total int64
		for _, size := range framing.sizes {
			total += size
		}
		if head := framing.head(body); total != int64(len(framing.lead)+len(body)) || head != "a" && !strings.HasPrefix(head, "a,") {
			t.Fatalf("the framing is %+v", framing)
		}
	})
}

func FuzzHandshake(f *testing.F) {
	f.Add(slices.Concat([]byte(signature), greetingEnd("NULL"), command("READY", metadata("SUB"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		in := reader(data)
		g, err := readGreeting(in)
		if err != nil {
			return
		}
		p, _ := readPacket(in, maxCommandBytes)
		kind, _ := socketType(p.data)
		if len(g.mechanism) > mechanismBytes || !bytes.Contains(data, []byte(kind)) {
			t.Fatalf("read %+v and %q", g, kind)
		}
	})
}

func newReader(in io.Reader) *gateway.Reader {
	return gateway.NewReader(context.Background(), in, memory.NewBudget(0).Open(nil))
}
