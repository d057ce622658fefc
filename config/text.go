package config

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on the text. They are checked first, because parsing takes about 200 bytes of memory for each value.
const (
	maxEntries       = 1_000_000
	maxEntriesOfList = 100_000
)

// plainText returns data as UTF-8 with line feeds. Bytes that are not UTF-8
// become U+FFFD, which is harmless in a comment and refused anywhere else.
func plainText(data []byte) (string, error) {
	var unmarked transform.Transformer = transform.Nop
	if zero := bytes.IndexByte(data, 0); zero == 0 || zero == 1 { // UTF-16 loads without a byte-order mark too.
		unmarked = unicode.UTF16(unicode.Endianness(zero == 1), unicode.IgnoreBOM).NewDecoder()
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(unmarked), data)
	if err != nil {
		return "", err
	}
	text := strings.ToValidUTF8(string(data), string(utf8.RuneError))
	text = strings.TrimRight(strings.TrimLeft(text, "\ufeff"), "\x1a") // DOS tools end a file with Ctrl-Z.
	text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)

	// YAML refuses a tab even where it indents nothing but a comment.
	var plain strings.Builder
	plain.Grow(len(text))
	for line := range strings.Lines(text) {
		if rest := strings.TrimSpace(line); rest == "" || rest[0] == '#' {
			line = line[len(strings.TrimSuffix(line, "\n")):]
		}
		plain.WriteString(line)
	}
	return plain.String(), nil
}

// A collection is a list or a mapping whose entries are being counted.
type collection struct{ line, indent, entries int }

// checkSize refuses text with too many entries, without parsing it. It counts lines and the punctuation that starts an
// entry, which for a network file comes to a little more than its number of values.
func checkSize(text string) []Problem {
	var indented, bracketed []collection // those that are open, outermost first
	number, total := 0, 0
	for line := range strings.Lines(text) {
		number++
		total += 1 + strings.Count(line, ",") + strings.Count(line, "[") + strings.Count(line, "{") +
			strings.Count(line, "- ") + strings.Count(line, "? ")
		if total > maxEntries {
			return []Problem{{number, 1, fmt.Sprintf(
				"the file has over %d lines and entries; put what nodes share into roles", maxEntries)}}
		}
		if line == "\n" {
			continue
		}
		indent := len(line) - len(strings.TrimLeft(line, " "))
		for len(indented) > 0 && indented[len(indented)-1].indent > indent {
			indented = indented[:len(indented)-1]
		}
		if len(indented) == 0 || indented[len(indented)-1].indent < indent {
			indented = append(indented, collection{line: number, indent: indent})
		}
		if problems := indented[len(indented)-1].add(); problems != nil {
			return problems
		}
		code, _, _ := strings.Cut(line, " #")
		for _, c := range []byte(code) {
			switch last := len(bracketed) - 1; {
			case c == '[' || c == '{':
				bracketed = append(bracketed, collection{line: number, indent: indent})
			case last < 0:
			case c == ']' || c == '}':
				bracketed = bracketed[:last]
			case c == ',':
				if problems := bracketed[last].add(); problems != nil {
					return problems
				}
			}
		}
	}
	return nil
}

func (c *collection) add() []Problem {
	c.entries++
	if c.entries <= maxEntriesOfList {
		return nil
	}
	return []Problem{{c.line, c.indent + 1, fmt.Sprintf(
		"the list or mapping that starts here has over %d entries; check that this is the network file", maxEntriesOfList)}}
}
