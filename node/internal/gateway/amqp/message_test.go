package amqp

import (
	"bytes"
	"fmt"
	"io"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
	"github.com/postroad-mq/postroad/node/internal/session"
)

func deliveredAs(t *testing.T, h *message.Header, body []byte) []byte {
	h.Size = int64(len(body))
	reader, size, err := (&outgoing{entry: &message.Entry{}, whole: h, header: h, body: bytes.NewReader(body)}).encode()
	if err != nil {
		t.Fatal(err)
	}
	delivered, err := io.ReadAll(reader)
	if err != nil || int64(len(delivered)) != size {
		t.Fatalf("%d bytes were announced and %d written, %v", size, len(delivered), err)
	}
	return delivered
}

// These bytes lie in users' queues, so they never change.
func TestStoredFormsAreRead(t *testing.T) {
	const sections = "\x00\x53\x73\xc0\x03\x01\x53\x07" + "\x00\x53\x74\xc1\x06\x02\xa1\x01n\x51\xff" // message-id 7; n = byte -1
	for _, stored := range []struct{ form, body, want string }{
		{"\x10\x00", "\x00\x53\x77\x41", "bool true []"},
		{"\x10\x01", "a", "<nil> <nil> [[97]]"},
		{"\x10\x02", "a", "string a []"},
		{"\x10\x03", "a", "[]uint8 [97] []"},
		{"\x10\x04", "", "<nil> <nil> []"},
	} {
		var m goamqp.Message
		if err := m.UnmarshalBinary(deliveredAs(t, &message.Header{Parts: []byte(stored.form + sections)}, []byte(stored.body))); err != nil {
			t.Fatal(err)
		}
		body := fmt.Sprintf("%T %[1]v %v", m.Value, m.Data)
		if body != stored.want || m.Properties.MessageID != uint64(7) || m.ApplicationProperties["n"] != int8(-1) {
			t.Errorf("form %x arrives as %s with %+v and %v", stored.form, body, m.Properties, m.ApplicationProperties)
		}
	}
}

// Whatever a client's message is, it is either refused or delivered with the same body and properties.
func FuzzMessage(f *testing.F) {
	for _, m := range []goamqp.Message{
		{Value: "text", Header: &goamqp.MessageHeader{Durable: true, TTL: time.Hour}},
		{Data: [][]byte{{1}, {2}}, Properties: &goamqp.MessageProperties{MessageID: goamqp.UUID{1}, ReplyTo: new("replies")}},
		{Sequence: [][]any{{1, "a"}}, ApplicationProperties: map[string]any{"a": 1.5, "b": true, "postroad_file": "f"}},
		{Value: []byte{0}, Annotations: goamqp.Annotations{"x-opt-delivery-delay": 5}, Footer: goamqp.Annotations{"sum": 1}},
	} {
		encoded, err := m.MarshalBinary()
		if err != nil {
			f.Fatal(err)
		}
		f.Add(encoded)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		sent, err := codec.ReadMessage(encoded)
		if err != nil {
			return
		}
		put, err := putOf(&sent, "orders", "", time.Now())
		if err != nil {
			return
		}
		h := &put.Header
		delivered := deliveredAs(t, h, put.Body)
		got, err := codec.ReadMessage(delivered)
		if session.IsPrivateQueue(h.ReplyTo) {
			return // That name is replaced.
		}
		sentForm, sentBody := bodyOf(&sent)
		gotForm, gotBody := bodyOf(&got)
		if err != nil || gotForm != sentForm || !bytes.Equal(gotBody, sentBody) || !sent.Properties.IsNull() && !bytes.Equal(got.Properties, sent.Properties) {
			t.Fatalf("%x is delivered as %x, %v", encoded, delivered, err)
		}
	})
}

func TestAddressesAsOtherBrokersWriteThem(t *testing.T) {
	for address, want := range map[string]string{
		"orders@hq": "orders@hq", "/queue/orders": "orders", "queue://orders": "orders", "queue:///DEV.QUEUE.1": "DEV.QUEUE.1",
		"/topic/a/b": "/topic/a.b", "topic://dev/": "/topic/dev", "/topic//a/b": "/topic/a.b", "/topic/topic://a": "/topic/a",
	} {
		if got := addressOf(address, false); got != want {
			t.Errorf("%q means %q, want %q", address, got, want)
		}
	}
}
