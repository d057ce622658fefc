// Package terminal prints a command's results as text or JSON, and reads its standard input. Text from users is escaped.
package terminal

import "io"

// A Terminal is a command's standard streams, and the format that the user asked for.
// Results go to Stdout; errors, hints and progress go to Stderr.
type Terminal struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	JSON           bool

	table *[][]string // if set, takes the table of PrintTable; see NodeOutput
}
