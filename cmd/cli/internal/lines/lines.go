// Package lines splits input into lines or CSV rows.
package lines

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/postroad-mq/postroad/internal/names"
)

const inputBufferBytes = 256 << 10

// A Reader splits text as people save it: in UTF-8, with or without a byte-order mark, or in UTF-16 with one.
// Other bytes pass unchanged.
type Reader struct {
	Number int // of the line last read

	in      *bufio.Reader
	limit   int64
	long    []byte
	afterCR bool // the last byte that NextRow read was a CR
}

// NewReader returns a reader of lines or rows that may each have limit bytes.
func NewReader(r io.Reader, limit int64) *Reader {
	return &Reader{in: bufio.NewReaderSize(r, inputBufferBytes), limit: limit}
}

// Next returns a line without its LF or CRLF, valid until the next call, or io.EOF.
func (l *Reader) Next() ([]byte, error) {
	if err := l.startLine(); err != nil {
		return nil, err
	}
	line, err := l.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		l.long = append(l.long[:0], line...)
		for errors.Is(err, bufio.ErrBufferFull) && int64(len(l.long)) <= l.limit+1 {
			line, err = l.in.ReadSlice('\n')
			l.long = append(l.long, line...)
		}
		line = l.long
	}
	if err == nil {
		line = bytes.TrimSuffix(line[:len(line)-1], []byte("\r"))
	}
	switch {
	case int64(len(line)) > l.limit:
		return nil, TooLarge(fmt.Sprintf("line %d", l.Number), l.limit)
	case err == nil || errors.Is(err, io.EOF) && len(line) > 0:
		return line, nil
	}
	return nil, err
}

// startLine counts a line. Before the first, it sets up decoding by the byte-order mark.
func (l *Reader) startLine() error {
	l.Number++
	if l.Number > 1 {
		return nil
	}
	// The decoder waits for three bytes. A short first line from a pipe must not, so it is used only if a mark may follow.
	if first, err := l.in.Peek(1); err != nil || first[0] < 0xEF {
		return err
	}
	if start, err := l.in.Peek(4); err == nil && string(start) == "\xFF\xFE\x00\x00" {
		return errors.New("the input is UTF-32; save it as UTF-8 or UTF-16")
	}
	l.in = bufio.NewReaderSize(transform.NewReader(l.in, unicode.BOMOverride(transform.Nop)), inputBufferBytes)
	return nil
}

// NextRow returns the next CSV row that is not empty, as it is written and valid until the next call, or io.EOF.
func (l *Reader) NextRow() ([]byte, error) {
	for {
		first := l.Number == 0
		row, err := l.readRow()
		if err != nil {
			return nil, err
		}
		excelHint := first && len(row) == len("sep=;") && bytes.HasPrefix(row, []byte("sep="))
		if !excelHint && len(bytes.Trim(row, ",;\t ")) > 0 {
			return row, nil
		}
	}
}

// readRow reads up to an LF, CRLF or CR outside quotation marks. A CRLF inside them becomes an LF.
//
// Only the row's end matters here, so commas, semicolons and tabs all count as separators and none has to be guessed.
func (l *Reader) readRow() ([]byte, error) {
	if err := l.startLine(); err != nil {
		return nil, err
	}
	l.long = l.long[:0]
	start, quoted, mayOpen := l.Number, false, true // A quotation mark opens a field only at its start.
	for int64(len(l.long)) <= l.limit {
		c, err := l.in.ReadByte()
		endsCRLF := l.afterCR && c == '\n'
		l.afterCR = c == '\r'
		switch {
		case errors.Is(err, io.EOF) && quoted:
			return nil, fmt.Errorf("line %d opens a quotation mark that is never closed; close it, or double it", start)
		case errors.Is(err, io.EOF) && len(l.long) > 0:
			return l.long, nil
		case err != nil:
			return nil, err
		case endsCRLF:
			if quoted {
				l.long[len(l.long)-1] = '\n'
			}
			continue
		case c == '\r' || c == '\n':
			if !quoted {
				return l.long, nil
			}
			l.Number++
		case c == '"' && (quoted || mayOpen):
			quoted, mayOpen = !quoted, true // A doubled mark closes the field and opens it again.
		case c != ' ':
			mayOpen = c == ',' || c == ';' || c == '\t'
		}
		l.long = append(l.long, c)
	}
	if quoted && l.Number > start {
		return nil, fmt.Errorf("line %d opens a quotation mark that is not closed within %s, the node's limit on a message; "+
			"close it, double it, or raise max_message_size", start, names.FormatSize(l.limit))
	}
	return nil, TooLarge(fmt.Sprintf("the row at line %d", start), l.limit)
}

// TooLarge returns the error for input that is over the node's limit on a message.
func TooLarge(what string, limit int64) error {
	return fmt.Errorf("%s is too large: the node's limit on a message is %s; send it with --file, or raise max_message_size",
		what, names.FormatSize(limit))
}
