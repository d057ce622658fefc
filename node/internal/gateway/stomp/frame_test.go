package stomp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/gateway/memory"
)

const testMaxBody = 64

func parse(in io.Reader, v version) (frame, error) {
	return readFrame(newReader(in), v, testMaxBody)
}

func mustParse(t *testing.T, text string) *frame {
	t.Helper()
	f, err := parse(strings.NewReader(text), v12)
	if err != nil {
		t.Fatal(err)
	}
	return &f
}

func TestReadFrame(t *testing.T) {
	for _, c := range []struct {
		text        string
		v           version
		value, body string
	}{
		{"SEND\na:b\na:second\n\nbody\x00", v12, "b", "body"},
		{"SEND\r\na:b\r\n\r\n\x00", v12, "b", ""},
		{"SEND\na:b\r\n\n\x00", v11, "b\r", ""},
		{"SEND\na: \\c\\n\\r\\\\: \n\n\x00", v12, " :\n\r\\: ", ""},
		{"CONNECT\na:pass\\word\n\n\x00", "", "pass\\word", ""},
		{"SEND\ncontent-length:5\n\n\x00路\x00\x00", v12, "", "\x00路\x00"},
	} {
		f, err := parse(iotest.OneByteReader(strings.NewReader(c.text)), c.v)
		if err != nil || f.get("a") != c.value || string(f.body) != c.body {
			t.Errorf("%q gives %q, %q, %v", c.text, f.get("a"), f.body, err)
		}
	}
}

// None of the oversized frames is complete, so the refusal cannot have waited for its end.
func TestReadFrameRefuses(t *testing.T) {
	for text, want := range map[string]fault.Code{
		"GET / HTTP/1.1\r\n":                             fault.Invalid,
		strings.Repeat("S", 17):                          fault.Invalid,
		"SEND\nno colon\n":                               fault.Invalid,
		"SEND\na:\\t\n":                                  fault.Invalid,
		"SEND\na:\\\n":                                   fault.Invalid,
		"SEND\ncontent-length:-1\n\n":                    fault.Invalid,
		"SEND\ncontent-length:1\n\n路\x00":                fault.Invalid,
		"SEND\ncontent-length:65\n\n":                    fault.TooLarge,
		"SEND\n\n" + strings.Repeat("x", 65):             fault.TooLarge,
		"SEND\n" + strings.Repeat("a:b\n", 129):          fault.TooLarge,
		"SEND\na:" + strings.Repeat("x", maxHeaderBytes): fault.TooLarge,
	} {
		if _, err := parse(strings.NewReader(text), v12); !errors.Is(err, want) {
			t.Errorf("%.40q gives %v, want %v", text, err, want)
		}
	}
}

func TestSendHeaders(t *testing.T) {
	now := time.UnixMilli(1_000_000)
	for headers, want := range map[string]message.Header{
		"priority:0\npriority:9\npersistent:false": {Transient: true},
		"expires:1005000\nAMQ_SCHEDULED_DELAY:20":  {Priority: 4, TTL: 5 * time.Second, Delay: 20 * time.Millisecond},
		"expires:1":                              {Priority: 4, TTL: time.Millisecond},
		"expires:0\nmessage-id:x\nJMSXGroupID:k": {Priority: 4, Key: "k"},
		"expiration:7\nreply-to:/queue/r\na:b": {
			Priority: 4, TTL: 7 * time.Millisecond, ReplyTo: "r", Fields: []message.Field{{Name: "a", Value: "b"}},
		},
	} {
		p, err := putOf(mustParse(t, "SEND\ndestination:/queue/q@n\n"+headers+"\n\n\x00"), now)
		if err != nil || p.To != "q@n" || !reflect.DeepEqual(p.Header, want) {
			t.Errorf("%q gives %+v, %v", headers, p, err)
		}
	}
	for _, header := range []string{"priority:10", "priority:256", "persistent:yes", "expiration:-1", "expires:soon"} {
		if _, err := putOf(mustParse(t, "SEND\ndestination:/queue/q\n"+header+"\n\n\x00"), now); !errors.Is(err, fault.Invalid) {
			t.Errorf("%q gives %v", header, err)
		}
	}
}

func TestDurableNames(t *testing.T) {
	for headers, want := range map[string]string{
		"ack:client":                     "",
		"consumer:g":                     "g",
		"activemq.subscriptionName:g":    "app.g",
		"durable:True":                   "a.__.7",
		"durable:False":                  "",
		"durable:true":                   "a.__.7",
		"durable:true\nx-queue-name:own": "own",
	} {
		r, err := readingOf(mustParse(t, "SUBSCRIBE\nid:7\ndestination:/topic/a.>\n"+headers+"\n\n\x00"), "app", false)
		if err != nil || r.Group != want || !slices.Equal(r.Patterns, []string{"a.**"}) {
			t.Errorf("%q gives %+v, %v", headers, r, err)
		}
	}
}

func TestStoredHeadersCannotForgeAFrame(t *testing.T) {
	f := frame{command: "MESSAGE"}
	describe(&f, &message.Header{ID: "id", Fields: []message.Field{
		{Name: "ack", Value: "1-1-1"}, {Name: "content-length", Value: "9"}, {Name: "a\nb", Value: "\n\n\x00ERROR\n"},
	}}, &message.Entry{})
	for _, v := range []version{v10, v11, v12} {
		text := string(f.encode(v))
		if strings.Count(text, "\x00") != 1 || strings.Count(text, "\n\n") != 1 || strings.Contains(text, "ack:") ||
			strings.Count(text, "content-length:") != 1 {
			t.Errorf("%s: %q", v, text)
		}
	}
}

func FuzzFrame(f *testing.F) {
	f.Add([]byte("SEND\ndestination:/queue/q\ncontent-length:3\nexpires:5\na\\c:\\n\n\na\x00b\x00"))
	f.Add([]byte("SUBSCRIBE\r\nid:1-2-3\r\ndestination:/topic/a.#\r\nprefetch-count:0\r\ndurable:true\r\n\r\n\x00"))
	f.Add([]byte("CONNECT\naccept-version:1.2\nheart-beat:10,4294967295\n\n\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := parse(bytes.NewReader(data), v12)
		if err != nil || first.command == "" {
			return
		}
		if len(first.body) > testMaxBody || len(first.headers) > maxHeaders {
			t.Fatalf("past the limits: %+v", first)
		}
		if p, err := putOf(&first, time.Now()); err == nil && (p.Header.TTL < 0 || p.Header.Priority > message.MaxPriority) {
			t.Fatalf("out of range: %+v", p)
		}
		if r, err := readingOf(&first, "", false); err == nil && (r.Queue == "") == (r.Patterns == nil) {
			t.Fatalf("not one source: %+v", r)
		}
		if n, err := prefetchOf(&first); err == nil && (n < 1 || n > maxPrefetch) {
			t.Fatalf("a prefetch of %d", n)
		}
		if sends, wants, err := heartbeats(first.get("heart-beat")); err == nil && (sends < 0 || wants < 0) {
			t.Fatalf("heartbeats of %s and %s", sends, wants)
		}
		if number, tag, member, ok := parseAckID(first.get("id")); ok && len(ackID(number, tag, member)) > len(first.get("id")) {
			t.Fatalf("%q reads as %s", first.get("id"), ackID(number, tag, member))
		}
		hasZero := func(h message.Field) bool { return strings.Contains(h.Name+h.Value, "\x00") }
		if first.connects() || slices.ContainsFunc(first.headers, hasZero) || len(data) > maxHeaderBytes/2 {
			return
		}
		if second, err := parse(bytes.NewReader(first.encode(v12)), v12); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v comes back as %+v, %v", first, second, err)
		}
	})
}

func newReader(in io.Reader) *gateway.Reader {
	return gateway.NewReader(context.Background(), in, memory.NewBudget(0).Open(nil))
}
