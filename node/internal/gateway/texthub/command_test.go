package texthub

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/gateway/memory"
)

func TestReadCommand(t *testing.T) {
	for _, c := range []struct {
		text, want string
		err        error
	}{
		{"sub a\r\n", "sub|a|", nil},
		{"unsub a\n", "unsub|a|", nil},
		{"\r\n", "||", nil},
		{"pub a\n\n", "pub|a|", nil},
		{"pub a\r\n\x00路 5678\r\n", "", fault.TooLarge},
		{"pub a\r\n\x00路 567\r\n", "pub|a|\x00路 567", nil},
		{"pub a\n0123456789", "", fault.TooLarge},
		{"pub a\nhalf", "", fault.Invalid},
		{"POST / HTTP/1.1\r\n", "", fault.Invalid},
		{"sub " + strings.Repeat("a", maxCommandBytes), "", fault.Invalid},
	} {
		cmd, err := readCommand(newReader(iotest.OneByteReader(strings.NewReader(c.text))), 8)
		if got := cmd.verb + "|" + cmd.argument + "|" + string(cmd.content); !errors.Is(err, c.err) || err == nil && got != c.want {
			t.Errorf("%.40q gives %q, %v", c.text, got, err)
		}
	}
}

func FuzzReadCommand(f *testing.F) {
	f.Add([]byte("sub a\r\npub a\nhello\r\n\nlogin u p w\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for in := newReader(bytes.NewReader(data)); ; {
			cmd, err := readCommand(in, 32)
			if err != nil {
				return
			}
			if len(cmd.content) > 32 || strings.Contains(cmd.argument+string(cmd.content), "\n") {
				t.Fatalf("read %+v", cmd)
			}
		}
	})
}

func FuzzAnyBodyIsOneFrame(f *testing.F) {
	f.Add([]byte("one\r\npub forged\r\ntwo\r"))
	f.Add([]byte("\x00路\\n\xff"))
	f.Fuzz(func(t *testing.T, body []byte) {
		var sent bytes.Buffer
		out := bufio.NewWriter(&sent)
		if err := errors.Join(writeLine(out, "pub a\r\n", bytes.NewReader(body)), out.Flush()); err != nil {
			t.Fatal(err)
		}
		want := "pub a\r\n" + strings.NewReplacer("\r", `\r`, "\n", `\n`).Replace(string(body)) + "\r\n"
		if sent.String() != want {
			t.Fatalf("sent %q, want %q", sent.String(), want)
		}
	})
}

func newReader(in io.Reader) *gateway.Reader {
	return gateway.NewReader(context.Background(), in, memory.NewBudget(0).Open(nil))
}
