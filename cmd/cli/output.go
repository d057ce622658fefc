package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
	"golang.org/x/text/width"
)

// notef writes one line for people to standard error.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, escape(fmt.Sprintf(format, args...)))
}

// linef writes one line of a report to standard output.
func (a *app) linef(format string, args ...any) {
	fmt.Fprintln(a.stdout, escape(fmt.Sprintf(format, args...)))
}

// printJSON writes v as one line.
func printJSON[T any](w io.Writer, v T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// printResult writes v under --json, and otherwise one formatted line.
func printResult[T any](a *app, v T, format string, args ...any) error {
	if a.json {
		return printJSON(a.stdout, v)
	}
	_, err := fmt.Fprintln(a.stdout, escape(fmt.Sprintf(format, args...)))
	return err
}

// printTable writes rows as one array under --json, and otherwise as a table. heading is the column names, separated
// by spaces.
func printTable[T any](a *app, rows []T, heading string, cells func(T) []string) error {
	if a.json {
		return printJSON(a.stdout, append([]T{}, rows...))
	}
	table := [][]string{strings.Fields(heading)}
	for _, row := range rows {
		table = append(table, cells(row))
	}
	return writeTable(a.stdout, table)
}

// printSome adds a table of the first rows, if there are any, to a report. rest says how to see the others.
func printSome[T any](a *app, title string, rows []T, most int, rest, heading string, cells func(T) []string) error {
	if len(rows) == 0 {
		return nil
	}
	fmt.Fprint(a.stdout, "\n", title)
	err := printTable(a, rows[:min(len(rows), most)], heading, cells)
	if len(rows) > most {
		a.linef("and %d more; see them with %s", len(rows)-most, rest)
	}
	return err
}

// writeTable aligns and escapes cells. An empty cell shows as "-", so that columns can be split on spaces.
func writeTable(w io.Writer, table [][]string) error {
	widths := make([]int, len(table[0]))
	for _, row := range table {
		for i, cell := range row {
			row[i] = escape(cell)
			if cell == "" {
				row[i] = "-"
			}
			widths[i] = max(widths[i], columns(row[i]))
		}
	}
	out := bufio.NewWriter(w)
	for _, row := range table {
		for i, cell := range row[:len(row)-1] {
			fmt.Fprint(out, cell, strings.Repeat(" ", widths[i]-columns(cell)+2))
		}
		fmt.Fprintln(out, row[len(row)-1])
	}
	return out.Flush()
}

// columns returns how wide text is on a terminal.
func columns(text string) (n int) {
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.Is(unicode.Mn, r):
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			n += 2
		default:
			n++
		}
	}
	return n
}

// escape writes control characters and invalid UTF-8 as Go does, so that text cannot steer a terminal or forge a line.
func escape(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 || unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			quoted := strconv.QuoteToASCII(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		} else {
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// formatSeconds writes a length of time briefly: 1.2ms, 45s, 3m20s, 5h12m, 4d2h. It writes 0 as "".
func formatSeconds(seconds float64) string {
	d := time.Duration(seconds * float64(time.Second))
	switch {
	case d <= 0:
		return ""
	case d < time.Second:
		return strconv.FormatFloat(seconds*1000, 'f', 1, 64) + "ms"
	case d < time.Hour:
		return d.Round(time.Second).String()
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%dh", d/time.Hour/24, d/time.Hour%24)
}

func formatCount[T int | int64](n T) string { return strconv.FormatInt(int64(n), 10) }

// plural writes "1 message" or "2 messages".
func plural[T int | int64](n T, word string) string {
	if n != 1 {
		word += "s"
	}
	return formatCount(n) + " " + word
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
