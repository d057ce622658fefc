package lines

import (
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"pgregory.net/rapid"
)

func readAll(text string, limit int64, next func(*Reader) ([]byte, error)) (all []string, err error) {
	lines := NewReader(iotest.HalfReader(strings.NewReader(text)), limit)
	for {
		line, err := next(lines)
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return all, err
		}
		all = append(all, string(line))
	}
}

func asUTF16(text string, bigEndian bool) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		out = append(out, byte(unit), byte(unit>>8))
		if bigEndian {
			slices.Reverse(out[len(out)-2:])
		}
	}
	return string(out)
}

func TestLines(t *testing.T) {
	long := strings.Repeat("x", 3*inputBufferBytes)
	for name, c := range map[string]struct {
		text string
		want []string
	}{
		"nothing":            {"", nil},
		"no final line end":  {"a\nb", []string{"a", "b"}},
		"empty lines":        {"\na\n\n", []string{"", "a", ""}},
		"mark and CRLF":      {"\uFEFFa\r\nb \r\n", []string{"a", "b "}},
		"only a mark":        {"\uFEFF", nil},
		"UTF-16":             {asUTF16("上海\r\n😀\r\n", false), []string{"上海", "😀"}},
		"UTF-16, big endian": {asUTF16("a\nb", true), []string{"a", "b"}},
		"not text":           {"\xff\x00\ra\n", []string{"\xff\x00\ra"}},
		"at the limit":       {long + "\r\nb\n", []string{long, "b"}},
	} {
		if got, err := readAll(c.text, int64(len(long)), (*Reader).Next); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %.40q, %v", name, got, err)
		}
	}
	got, err := readAll("a\n"+long+"\n", inputBufferBytes, (*Reader).Next)
	if len(got) != 1 || err == nil || !strings.Contains(err.Error(), "line 2 is too large") {
		t.Errorf("past the limit: %d lines, %v", len(got), err)
	}
}

func TestRows(t *testing.T) {
	text := "\uFEFFsep=;\r\ncity;note\r\n\r\n;;\r\nOslo;\"two\r\n\r\nlines; \"\"quoted\"\"\r\n\"\r\n5\" nail;1,5\r\nlast"
	want := []string{"city;note", "Oslo;\"two\n\nlines; \"\"quoted\"\"\n\"", "5\" nail;1,5", "last"}
	if got, err := readAll(text, 100, (*Reader).NextRow); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	for _, rowsAfter := range []int{1, 100} { // within the limit, and past it
		_, err := readAll("a\nb,\"c\n"+strings.Repeat("d\n", rowsAfter), 100, (*Reader).NextRow)
		if err == nil || !strings.Contains(err.Error(), "line 2 opens") {
			t.Errorf("an open quotation mark before %d rows: %v", rowsAfter, err)
		}
	}
}

func TestRowsEndWithAnyLineEnd(t *testing.T) {
	want := []string{"item,count", "tea,4", "\"oil,\rolive\",2", "\"rice\nbrown\",9"}
	for _, end := range []string{"\n", "\r\n", "\r", "\r\r\n"} {
		text := strings.Join(want, end) + end
		for _, saved := range []string{text, asUTF16(text, false)} {
			// The limit is on a row, and is less than the whole.
			if got, err := readAll(saved, 20, (*Reader).NextRow); err != nil || !slices.Equal(got, want) {
				t.Errorf("%q: got %q, %v", saved, got, err)
			}
		}
	}
	if _, err := readAll("a\rb\r\n\"c\r", 20, (*Reader).NextRow); err == nil || !strings.Contains(err.Error(), "line 3 opens") {
		t.Errorf("an open quotation mark: %v", err)
	}
}

func TestRowsEndWhereACSVWriterEndsThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		comma := rapid.SampledFrom([]rune(",;\t")).Draw(t, "comma")
		field := rapid.StringOf(rapid.SampledFrom([]rune{'a', '"', '\n', ' ', comma}))
		var want []string
		for _, fields := range rapid.SliceOf(rapid.SliceOf(field)).Draw(t, "rows") {
			var row strings.Builder
			w := csv.NewWriter(&row)
			w.Comma = comma
			if err := w.WriteAll([][]string{append(fields, "end")}); err != nil {
				t.Fatal(err)
			}
			want = append(want, strings.TrimSuffix(row.String(), "\n"))
		}
		if got, err := readAll(strings.Join(want, "\r\n"), 1<<20, (*Reader).NextRow); err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	})
}

func FuzzRows(f *testing.F) {
	f.Add("a,\"b\r\nc\"\n")
	f.Add(asUTF16("a;b\n", false))
	f.Fuzz(func(t *testing.T, text string) {
		rows, _ := readAll(text, 64, (*Reader).NextRow)
		for _, row := range rows {
			if row == "" || len(row) > 64 {
				t.Errorf("row %q", row)
			}
		}
	})
}
