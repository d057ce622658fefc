package audit

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"io"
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
		return &jsonOutput{w: tty.Stdout, before: "["}
	}
	return &tableOutput{tty: tty}
}

// A jsonOutput prints one array.
type jsonOutput struct {
	w      io.Writer
	before string // the next record
}

func (o *jsonOutput) write(records []admin.AuditRecord) error {
	var page []byte
	for _, r := range records {
		text, err := json.Marshal(r)
		if err != nil {
			return err
		}
		page, o.before = append(append(page, o.before...), text...), ","
	}
	_, err := o.w.Write(page)
	return err
}

func (o *jsonOutput) close() error {
	_, err := io.WriteString(o.w, strings.TrimPrefix(o.before, ",")+"]\n")
	return err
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
	size, detail := "", r.DetailBase64.Or(r.Detail)
	if r.Size != nil {
		size = names.FormatSize(*r.Size)
	}
	if r.Operation != "" {
		detail = strings.TrimSpace(r.Operation+" "+detail) + ": " + r.Outcome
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
	w      *csv.Writer
	headed bool
}

func (o *csvOutput) write(records []admin.AuditRecord) error {
	var rows [][]string
	if !o.headed {
		rows, o.headed = append(rows, csvHeading), true
	}
	for _, r := range records {
		size := ""
		if r.Size != nil {
			size = strconv.FormatInt(*r.Size, 10)
		}
		cells := []string{
			r.Time.Format(time.RFC3339Nano), r.Received.Format(time.RFC3339Nano), r.Node, r.Event, r.IDBase64.Or(r.ID), r.Origin, r.Queue, r.Topic,
			r.NameBase64.Or(r.Name), size, r.BLAKE3, r.User, r.Address, r.Operation, r.Outcome, r.DetailBase64.Or(r.Detail),
			r.Unit, strconv.FormatUint(r.Number, 10),
		}
		for i := range cells {
			cells[i] = asText(cells[i])
		}
		rows = append(rows, cells)
	}
	return o.w.WriteAll(rows)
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
