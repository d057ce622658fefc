package terminal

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

	"github.com/rivo/uniseg"
	"golang.org/x/term"
)

// Notef writes one line for people to standard error.
func (tty *Terminal) Notef(format string, args ...any) {
	fmt.Fprintln(tty.Stderr, Escape(fmt.Sprintf(format, args...)))
}

// Linef writes one line of a report to standard output.
func (tty *Terminal) Linef(format string, args ...any) {
	fmt.Fprintln(tty.Stdout, Escape(fmt.Sprintf(format, args...)))
}

// PrintJSON writes v as one line.
func PrintJSON[T any](w io.Writer, v T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// PrintResult writes v under --json, and otherwise one formatted line.
func PrintResult[T any](tty *Terminal, v T, format string, args ...any) error {
	if tty.JSON {
		return PrintJSON(tty.Stdout, v)
	}
	_, err := fmt.Fprintln(tty.Stdout, Escape(fmt.Sprintf(format, args...)))
	return err
}

// PrintTable writes rows as one array under --json, and otherwise as a table. heading is the column names, separated
// by spaces.
func PrintTable[T any](tty *Terminal, rows []T, heading string, cells func(T) []string) error {
	if tty.JSON {
		return PrintJSON(tty.Stdout, append([]T{}, rows...))
	}
	if tty.table != nil {
		*tty.table = tableOf(rows, heading, cells)
		return nil
	}
	return WriteTable(tty.Stdout, tableOf(rows, heading, cells))
}

func tableOf[T any](rows []T, heading string, cells func(T) []string) [][]string {
	table := [][]string{strings.Fields(heading)}
	for _, row := range rows {
		table = append(table, cells(row))
	}
	return table
}

// PrintSome adds a table of the first rows, if there are any, to a report. rest says how to see the others.
func PrintSome[T any](tty *Terminal, title string, rows []T, most int, rest, heading string, cells func(T) []string) error {
	if len(rows) == 0 {
		return nil
	}
	fmt.Fprint(tty.Stdout, "\n", title)
	err := WriteTable(tty.Stdout, tableOf(rows[:min(len(rows), most)], heading, cells))
	if len(rows) > most {
		tty.Linef("and %d more; see them with %s", len(rows)-most, rest)
	}
	return err
}

// WriteTable aligns and escapes cells. An empty cell shows as "-", so that columns can be split on spaces.
func WriteTable(w io.Writer, table [][]string) error {
	widths := make([]int, len(table[0]))
	for _, row := range table {
		for i, cell := range row {
			row[i] = Escape(cell)
			if cell == "" {
				row[i] = "-"
			}
			widths[i] = max(widths[i], uniseg.StringWidth(row[i]))
		}
	}
	out := bufio.NewWriter(w)
	for _, row := range table {
		for i, cell := range row[:len(row)-1] {
			fmt.Fprint(out, cell, strings.Repeat(" ", widths[i]-uniseg.StringWidth(cell)+2))
		}
		fmt.Fprintln(out, row[len(row)-1])
	}
	return out.Flush()
}

// Escape writes control characters and invalid UTF-8 as Go does, so that text cannot steer a terminal or forge a line.
func Escape(text string) string {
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

// FormatSeconds writes a length of time briefly: 1.2ms, 45s, 3m20s, 5h12m, 4d2h. It writes 0 as "".
func FormatSeconds(seconds float64) string {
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

func FormatCount[T int | int64](n T) string { return strconv.FormatInt(int64(n), 10) }

// Plural writes "1 message" or "2 messages".
func Plural[T int | int64](n T, word string) string {
	if n != 1 {
		word += "s"
	}
	return FormatCount(n) + " " + word
}

func IsTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
