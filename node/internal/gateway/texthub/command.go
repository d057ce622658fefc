package texthub

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/gateway"
)

const maxCommandBytes = 2048

type command struct {
	verb     string // empty for an empty line
	argument string
	content  []byte // of a pub
}

// readCommand fails on a line that is no command. That ends the connection, so that the body of a web page's request
// to this port is never taken for commands.
func readCommand(in *gateway.Reader, maxContent int) (c command, err error) {
	line, err := readLine(in, maxCommandBytes)
	if errors.Is(err, gateway.ErrLong) {
		return c, fault.New(fault.Invalid, "a command may have %d bytes", maxCommandBytes).
			WithRemedy("put the content on the line after `pub TOPIC`")
	} else if err != nil {
		return c, err
	}
	c.verb, c.argument, _ = strings.Cut(string(line), " ")
	switch c.verb {
	case "pub":
		c.content, err = readLine(in, maxContent)
		if errors.Is(err, gateway.ErrLong) {
			err = gateway.TooLarge(maxContent)
		} else if errors.Is(err, io.EOF) {
			err = fault.New(fault.Invalid, "the input ended within a pub, so it was not published").
				WithRemedy("end the content with a line feed")
		}
	case "sub", "unsub", "login":
	default:
		if len(line) > 0 { // The line is not quoted, because it may be a password.
			err = fault.New(fault.Invalid, "unknown command").
				WithRemedy("use sub TOPIC, unsub TOPIC, pub TOPIC or login USER PASSWORD")
		}
	}
	return c, err
}

func readLine(in *gateway.Reader, limit int) ([]byte, error) {
	line, err := in.ReadUntil('\n', limit+len("\r"))
	line = bytes.TrimSuffix(line, []byte("\r"))
	if len(line) > limit {
		return nil, gateway.ErrLong
	}
	return line, err
}

// writeLine writes start, then text with its line ends spelt out, and ends the line.
func writeLine(out *bufio.Writer, start string, text io.Reader) error {
	_, _ = out.WriteString(start) // errors stick
	if _, err := io.Copy(oneLine{out}, text); err != nil {
		return err
	}
	_, err := out.WriteString("\r\n")
	return err
}

// oneLine writes a carriage return as \r and a line feed as \n.
type oneLine struct{ out *bufio.Writer }

func (w oneLine) Write(p []byte) (int, error) {
	for rest := p; ; {
		at := bytes.IndexAny(rest, "\r\n")
		if at < 0 {
			_, err := w.out.Write(rest)
			return len(p), err
		}
		spelt := `\n`
		if rest[at] == '\r' {
			spelt = `\r`
		}
		_, _ = w.out.Write(rest[:at]) // errors stick
		_, _ = w.out.WriteString(spelt)
		rest = rest[at+1:]
	}
}
