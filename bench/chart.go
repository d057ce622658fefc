//go:build linux

package main

import (
	"fmt"
	"html"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth = 860
	barsLeft   = 220
	barsWidth  = 420
	barHeight  = 15
	pairHeight = 44
	chartTop   = 48
)

// chart draws a pair of bars for each line that has a label for it. Each pair has its own scale.
func chart(rows []row, all results) string {
	var body strings.Builder
	y := chartTop
	for _, r := range rows {
		for _, l := range r.lines {
			if _, known := all[r.name].ratio(l); !known || l.chart == "" {
				continue
			}
			ours, _ := all[r.name].median(l.ours)
			theirs, _ := all[r.name].median(l.theirs)
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", barsLeft-10, y+barHeight+5, html.EscapeString(l.chart))
			bar := func(y int, value float64, colour, name string) {
				width := barsWidth * value / max(ours, theirs)
				fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.0f" height="%d" fill="%s"/><text x="%.0f" y="%d">%s</text>`+"\n",
					barsLeft, y, width, barHeight, colour, barsLeft+width+6, y+barHeight-3, html.EscapeString(number(value)+l.unit+name))
			}
			bar(y, ours, "#1f6feb", "")
			bar(y+barHeight+2, theirs, "#afb8c1", ": "+l.peer)
			y += pairHeight
		}
	}
	const title = "Postroad (blue) beside its peers. Longer is better for rates, and shorter for times."
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="sans-serif" font-size="13" fill="#1f2328">
<title>%s</title>
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="16" y="26" font-weight="bold">%[3]s</text>
%s</svg>
`, chartWidth, y+4, title, body.String())
}
