package admin

import "time"

// ReadLog returns recent lines of the node's log, oldest first.
var ReadLog = Op[LogSearch, LogPage]{Name: "logs"}

// MaxLogWait is the longest that ReadLog waits for a line.
const MaxLogWait = 15 * time.Second

// LogSearch asks for the last Count lines (default 100), or for those after an earlier page.
type LogSearch struct {
	Count       int     `json:"count,omitempty"`
	After       string  `json:"after,omitempty"`        // the Next of that page
	WaitSeconds float64 `json:"wait_seconds,omitempty"` // for a line, if there is none
}

// LogPage is a part of a log.
type LogPage struct {
	Lines  []LogLine `json:"lines"`
	Next   string    `json:"next"`
	Missed uint64    `json:"missed,omitempty"` // lines since the earlier page that the node no longer has
}

// LogLine is one line of a log. Text is its message and attributes, as key=value.
type LogLine struct {
	Time  time.Time `json:"time"`
	Level string    `json:"level"`
	Text  string    `json:"text"`
}
