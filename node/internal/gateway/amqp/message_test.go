package amqp

import (
	"bytes"
	"io"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
)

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
		h.Size = int64(len(put.Body))
		reader, size, err := (&outgoing{entry: &message.Entry{}, whole: h, header: h, body: bytes.NewReader(put.Body)}).encode()
		if err != nil {
			t.Fatal(err)
		}
		delivered, err := io.ReadAll(reader)
		if err != nil || int64(len(delivered)) != size {
			t.Fatalf("%d bytes were announced and %d written, %v", size, len(delivered), err)
		}
		got, err := codec.ReadMessage(delivered)
		sentForm, sentBody := bodyOf(&sent)
		gotForm, gotBody := bodyOf(&got)
		if err != nil || gotForm != sentForm || !bytes.Equal(gotBody, sentBody) || !sent.Properties.IsNull() && !bytes.Equal(got.Properties, sent.Properties) {
			t.Fatalf("%x is delivered as %x, %v", encoded, delivered, err)
		}
	})
}
