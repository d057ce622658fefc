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

// A Reader splits text as people save it: with or without a byte-order mark, in UTF-8 or UTF-16, with LF or CRLF.
// Other bytes pass unchanged.
type Reader struct {
	in     *bufio.Reader
	limit  int64
	Number int // of the line last read
	long   []byte
}

func NewReader(r io.Reader, limit int64) *Reader {
	return &Reader{in: bufio.NewReaderSize(r, inputBufferBytes), limit: limit}
}

// Next returns a line without its end, valid until the next call, or io.EOF.
func (l *Reader) Next() ([]byte, error) {
	l.Number++
	if l.Number == 1 {
		if err := l.readMark(); err != nil {
			return nil, err
		}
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

// readMark acts on a byte-order mark. It looks no further than it must, since a pipe's next byte may be long in coming.
func (l *Reader) readMark() error {
	first, err := l.in.Peek(1)
	if err != nil || first[0] != 0xEF && first[0] < 0xFE {
		return err
	}
	start, _ := l.in.Peek(4) // Shorter input has been read to its end.
	switch {
	case bytes.HasPrefix(start, []byte("\xEF\xBB\xBF")):
		_, err = l.in.Discard(3)
	case bytes.HasPrefix(start, []byte("\xFF\xFE\x00\x00")):
		err = errors.New("the input is UTF-32; save it as UTF-8 or UTF-16")
	case bytes.HasPrefix(start, []byte("\xFF\xFE")) || bytes.HasPrefix(start, []byte("\xFE\xFF")):
		decoder := unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder()
		l.in = bufio.NewReaderSize(transform.NewReader(l.in, decoder), inputBufferBytes)
	}
	return err
}

// NextRow returns the next CSV row that is not empty, as it is written, or io.EOF.
//
// Only the rows' ends matter here, so commas, semicolons and tabs all count as separators and none has to be guessed.
func (l *Reader) NextRow() ([]byte, error) {
	var row []byte
	start, quoted := 0, false
	for {
		line, err := l.Next()
		if errors.Is(err, io.EOF) && quoted {
			return nil, fmt.Errorf("line %d opens a quotation mark that is never closed; close it, or double it", start)
		} else if err != nil {
			return nil, err
		}
		if quoted {
			row = append(append(row, '\n'), line...)
		} else {
			row, start = append(row[:0], line...), l.Number
		}
		if int64(len(row)) > l.limit {
			return nil, TooLarge(fmt.Sprintf("the row at line %d", start), l.limit)
		}
		excelHint := start == 1 && len(row) == len("sep=;") && bytes.HasPrefix(row, []byte("sep="))
		quoted = endsQuoted(line, quoted)
		if !quoted && !excelHint && len(bytes.Trim(row, ",;\t ")) > 0 {
			return row, nil
		}
	}
}

// endsQuoted reports whether a CSV line ends inside a quoted field. A quotation mark opens one only at a field's start.
func endsQuoted(line []byte, quoted bool) bool {
	mayOpen := true
	for _, c := range line {
		switch {
		case c == '"' && (quoted || mayOpen):
			quoted, mayOpen = !quoted, true // A doubled mark closes the field and opens it again.
		case c != ' ':
			mayOpen = c == ',' || c == ';' || c == '\t'
		}
	}
	return quoted
}

func TooLarge(what string, limit int64) error {
	return fmt.Errorf("%s is too large: the node's limit on a message is %s; send it with --file, or raise max_message_size",
		what, names.FormatSize(limit))
}
