package audit

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/names"
)

// An output prints records as they come, since a trail may be larger than memory.
type output interface {
	write([]admin.AuditRecord) error
	close() error
}

func newOutput(tty *terminal.Terminal, asCSV bool) output {
	switch {
	case asCSV:
		return &csvOutput{w: csv.NewWriter(tty.Stdout)}
	case tty.JSON:
		return &jsonOutput{w: bufio.NewWriter(tty.Stdout), before: "["}
	}
	return &tableOutput{tty: tty}
}

// A jsonOutput prints one array.
type jsonOutput struct {
	w      *bufio.Writer // it keeps its first error for Flush
	before string        // the next record
}

func (o *jsonOutput) write(records []admin.AuditRecord) error {
	for _, r := range records {
		text, err := json.Marshal(r)
		if err != nil {
			return err
		}
		_, _ = o.w.WriteString(o.before)
		_, _ = o.w.Write(text)
		o.before = ","
	}
	return o.w.Flush()
}

func (o *jsonOutput) close() error {
	_, _ = o.w.WriteString(strings.TrimPrefix(o.before, ",") + "]\n")
	return o.w.Flush()
}

// tableRows is how many rows are aligned together.
const tableRows = 20_000

type tableOutput struct {
	tty     *terminal.Terminal
	rows    []admin.AuditRecord
	printed bool
}

func (o *tableOutput) write(records []admin.AuditRecord) error {
	o.rows = append(o.rows, records...)
	if len(o.rows) < tableRows {
		return nil
	}
	return o.close()
}

func (o *tableOutput) close() error {
	rows := o.rows
	if len(rows) == 0 && o.printed {
		return nil
	}
	o.rows, o.printed = nil, true
	return terminal.PrintTable(o.tty, rows, "TIME NODE EVENT ID WHERE NAME SIZE USER DETAIL", tableCells)
}

func tableCells(r admin.AuditRecord) []string {
	size, detail := "", r.Detail
	if r.Size != nil {
		size = names.FormatSize(*r.Size)
	}
	if r.Operation != "" {
		detail = strings.TrimSpace(r.Operation+" "+r.Detail) + ": " + r.Outcome
	}
	return []string{
		localTime(r.Time), r.Node, r.Event, r.IDBase64.Or(r.ID), cmp.Or(r.Queue, r.Topic), r.NameBase64.Or(r.Name), size, r.User, detail,
	}
}

func localTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.RFC3339)
}

var csvHeading = strings.Fields("time received node event id origin queue topic name size blake3 user address operation outcome detail unit number")

type csvOutput struct {
	w      *csv.Writer // it keeps its first error for Error
	headed bool
}

func (o *csvOutput) write(records []admin.AuditRecord) error {
	if !o.headed {
		o.headed = true
		_ = o.w.Write(csvHeading)
	}
	for _, r := range records {
		size := ""
		if r.Size != nil {
			size = strconv.FormatInt(*r.Size, 10)
		}
		cells := []string{
			r.Time.Format(time.RFC3339Nano), r.Received.Format(time.RFC3339Nano), r.Node, r.Event, r.IDBase64.Or(r.ID), r.Origin, r.Queue, r.Topic,
			r.NameBase64.Or(r.Name), size, r.BLAKE3, r.User, r.Address, r.Operation, r.Outcome, r.Detail, r.Unit, strconv.FormatUint(r.Number, 10),
		}
		for i := range cells {
			cells[i] = asText(cells[i])
		}
		_ = o.w.Write(cells)
	}
	o.w.Flush()
	return o.w.Error()
}

func (o *csvOutput) close() error { return o.write(nil) }

// asText puts an apostrophe before whatever a spreadsheet would take for a formula. That includes text after a
// semicolon, at which spreadsheets in much of Europe begin a new cell.
func asText(cell string) string {
	parts := strings.Split(terminal.Escape(cell), ";")
	for i, part := range parts {
		first := []rune(strings.TrimLeftFunc(part, func(r rune) bool { return r == '"' || unicode.IsSpace(r) }))
		if len(first) > 0 && slices.Contains([]rune("=+-@＝＋－＠"), first[0]) {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
