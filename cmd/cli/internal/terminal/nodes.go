package terminal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// A NodeOutput is what a command printed for one node of several.
type NodeOutput struct {
	Node           string
	stdout, stderr bytes.Buffer
	table          [][]string // with its heading
}

// Terminal returns a terminal that prints into o.
func (o *NodeOutput) Terminal() *Terminal {
	return &Terminal{Stdin: strings.NewReader(""), Stdout: &o.stdout, Stderr: &o.stderr, table: &o.table}
}

// IsEmpty reports whether the command had no result.
func (o *NodeOutput) IsEmpty() bool { return o.stdout.Len() == 0 && len(o.table) <= 1 }

// PrintNodes prints the outputs as one. Tables become one table, and JSON arrays one array. Every row and line says
// which node it is from.
func (tty *Terminal) PrintNodes(outputs []*NodeOutput) error {
	for _, o := range outputs {
		if err := printLines(tty.Stderr, o.Node, o.stderr.String()); err != nil {
			return err
		}
	}
	if tty.JSON {
		return printNodesJSON(tty.Stdout, outputs)
	}
	var table [][]string
	for _, o := range outputs {
		if err := printLines(tty.Stdout, o.Node, o.stdout.String()); err != nil {
			return err
		}
		if len(o.table) == 0 {
			continue
		}
		if table == nil {
			table = [][]string{slices.Concat([]string{"NODE"}, o.table[0])}
			if slices.Contains(o.table[0], "NODE") {
				table[0][0] = "AT"
			}
		}
		for _, row := range o.table[1:] {
			table = append(table, slices.Concat([]string{o.Node}, row))
		}
	}
	if table == nil {
		return nil
	}
	return WriteTable(tty.Stdout, table)
}

func printLines(w io.Writer, node, text string) error {
	for line := range strings.Lines(text) {
		if _, err := fmt.Fprintf(w, "%s: %s", Escape(node), line); err != nil {
			return err
		}
	}
	return nil
}

// A jsonRow is a JSON object of any command.
type jsonRow map[string]json.RawMessage

// from adds the node as "at" and, unless the row has a node of its own, as "node".
func (r jsonRow) from(node string) (jsonRow, error) {
	name, err := json.Marshal(node)
	row := jsonRow{"node": name}
	maps.Copy(row, r)
	row["at"] = name
	return row, err
}

func printNodesJSON(w io.Writer, outputs []*NodeOutput) error {
	var rows []jsonRow
	isArray := false
	for _, o := range outputs {
		for line := range bytes.Lines(o.stdout.Bytes()) {
			if line[0] == '[' {
				isArray = true
			} else {
				line = slices.Concat([]byte("["), line, []byte("]"))
			}
			var own []jsonRow
			if err := json.Unmarshal(line, &own); err != nil {
				return fmt.Errorf("the output of %s cannot be joined with the others: %w", o.Node, err)
			}
			for _, row := range own {
				row, err := row.from(o.Node)
				if err != nil {
					return err
				}
				rows = append(rows, row)
			}
		}
	}
	if isArray {
		return PrintJSON(w, append([]jsonRow{}, rows...))
	}
	for _, row := range rows {
		if err := PrintJSON(w, row); err != nil {
			return err
		}
	}
	return nil
}
