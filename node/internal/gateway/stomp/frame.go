package stomp

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/gateway"
)

// Limits on a frame. Its body is limited by max_message_size.
const (
	maxHeaders      = 128
	maxHeaderBytes  = 32 << 10 // of all headers together
	maxCommandBytes = 16
)

type version string

const (
	v10 version = "1.0"
	v11 version = "1.1"
	v12 version = "1.2"
)

type frame struct {
	command string // empty for a heartbeat
	headers []message.Field
	body    []byte
}

// get returns a header, or "". Of a repeated one, the first counts.
func (f *frame) get(name string) string {
	if at := f.index(name); at >= 0 {
		return f.headers[at].Value
	}
	return ""
}

func (f *frame) index(name string) int {
	return slices.IndexFunc(f.headers, func(h message.Field) bool { return h.Name == name })
}

func (f *frame) need(name string) (string, error) {
	if value := f.get(name); value != "" {
		return value, nil
	}
	return "", invalid("%s needs the header %s", f.command, name).WithRemedy("add it")
}

// flag returns a header that is true or false, in any case, as the clients of Python and other languages write it.
func (f *frame) flag(name string, otherwise bool) (bool, error) {
	if f.index(name) < 0 {
		return otherwise, nil
	}
	value, err := strconv.ParseBool(strings.ToLower(f.get(name)))
	if err != nil {
		return false, invalid("%s is %.40q", name, f.get(name)).WithRemedy("write true or false")
	}
	return value, nil
}

// add leaves out an empty value.
func (f *frame) add(name, value string) {
	if value != "" {
		f.headers = append(f.headers, message.Field{Name: name, Value: value})
	}
}

func invalid(format string, args ...any) *fault.Error {
	return fault.New(fault.Invalid, format, args...)
}

var clientCommands = []string{
	"SEND", "ACK", "NACK", "SUBSCRIBE", "UNSUBSCRIBE", "BEGIN", "COMMIT", "ABORT", "CONNECT", "STOMP", "DISCONNECT",
}

func (f *frame) connects() bool { return f.command == "CONNECT" || f.command == "STOMP" }

// readFrame reads a client's frame or one heartbeat. On an error, f has what was read before it.
func readFrame(in *gateway.Reader, v version, maxBody int) (f frame, err error) {
	line, err := in.ReadUntil('\n', maxCommandBytes)
	if err != nil && !errors.Is(err, gateway.ErrLong) {
		return f, err
	}
	f.command = string(bytes.TrimSuffix(line, []byte("\r")))
	if f.command == "" && err == nil {
		return f, nil
	} else if !slices.Contains(clientCommands, f.command) {
		return f, invalid("the frame starts with no STOMP command").
			WithRemedy("check the protocol, and the content-length of the frame before")
	}
	if err := f.readHeaders(in, v); err != nil {
		return f, err
	}
	return f, f.readBody(in, maxBody)
}

func (f *frame) readHeaders(in *gateway.Reader, v version) error {
	for room := maxHeaderBytes; ; {
		raw, err := in.ReadUntil('\n', room)
		if errors.Is(err, gateway.ErrLong) {
			return fault.New(fault.TooLarge, "the headers of a frame may have %d bytes", maxHeaderBytes).
				WithRemedy("move some into the body")
		} else if err != nil {
			return err
		}
		room -= len(raw)
		line := string(raw)
		if v != v11 { // where a carriage return is data
			line = strings.TrimSuffix(line, "\r")
		}
		name, value, found := strings.Cut(line, ":")
		switch {
		case line == "":
			return nil
		case !found || name == "":
			return invalid("header %d of %s is not NAME:VALUE", len(f.headers)+1, f.command).
				WithRemedy("put an empty line before the body")
		case len(f.headers) == maxHeaders:
			return fault.New(fault.TooLarge, "a frame may have %d headers", maxHeaders).
				WithRemedy("move some into the body")
		}
		if v == v10 {
			value = strings.TrimLeft(value, " ")
		} else if !f.connects() {
			var nameOK, valueOK bool
			name, nameOK = unescape(name)
			value, valueOK = unescape(value)
			if !nameOK || !valueOK {
				return invalid(`header %d of %s has an unknown escape; write a backslash as \\`, len(f.headers)+1, f.command)
			}
		}
		f.headers = append(f.headers, message.Field{Name: name, Value: value})
	}
}

func (f *frame) readBody(in *gateway.Reader, limit int) (err error) {
	if f.index("content-length") < 0 {
		f.body, err = in.ReadUntil(0, limit)
		if errors.Is(err, gateway.ErrLong) {
			return gateway.TooLarge(limit)
		}
		return err
	}
	size, err := strconv.ParseUint(f.get("content-length"), 10, 64)
	if err != nil {
		return invalid("content-length is %.40q", f.get("content-length")).
			WithRemedy("give the number of bytes in the body")
	} else if size > uint64(limit) {
		return gateway.TooLarge(limit)
	}
	f.body, err = in.ReadMore(nil, int(size))
	if err != nil {
		return err
	}
	end, err := in.ReadByte()
	if err == nil && end != 0 {
		return invalid("no zero byte follows the %d bytes of content-length", size).
			WithRemedy("count bytes, not characters")
	}
	return err
}

func unescape(text string) (_ string, ok bool) {
	if !strings.Contains(text, `\`) {
		return text, true
	}
	var plain []byte
	for {
		before, after, found := strings.Cut(text, `\`)
		plain = append(plain, before...)
		if !found {
			return string(plain), true
		}
		at := -1
		if after != "" {
			at = strings.IndexByte(`rnc\`, after[0])
		}
		if at < 0 {
			return "", false
		}
		plain, text = append(plain, "\r\n:\\"[at]), after[1:]
	}
}

// A zero byte has no escape, and many clients would take it for the end of the frame. Version 1.0 has no
// escapes at all.
var (
	escape10 = strings.NewReplacer("\n", " ", "\r", " ", "\x00", "\ufffd")
	escape11 = strings.NewReplacer("\n", `\n`, ":", `\c`, `\`, `\\`, "\x00", "\ufffd")
	escape12 = strings.NewReplacer("\n", `\n`, ":", `\c`, `\`, `\\`, "\x00", "\ufffd", "\r", `\r`)
)

// appendHead appends all that comes before the body.
func (f *frame) appendHead(b []byte, v version) []byte {
	escape := escape12
	switch v {
	case v10:
		escape = escape10
	case v11:
		escape = escape11
	}
	b = append(append(b, f.command...), '\n')
	for _, h := range f.headers {
		if v == v10 {
			h.Name = strings.ReplaceAll(h.Name, ":", "_")
		}
		b = append(append(b, escape.Replace(h.Name)...), ':')
		b = append(append(b, escape.Replace(h.Value)...), '\n')
	}
	return append(b, '\n')
}

func (f *frame) encode(v version) []byte { return append(append(f.appendHead(nil, v), f.body...), 0) }
