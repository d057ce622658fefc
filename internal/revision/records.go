package revision

import "time"

// The types of this file are stored as JSON, and a Report also travels between nodes. Fields may only be added.

// An Entry is a line of the history.
type Entry struct {
	Serial  uint64    `json:"revision"`
	Hash    Hash      `json:"hash"`
	Time    time.Time `json:"time"`
	By      string    `json:"by"`
	Nodes   int       `json:"nodes"` // that were to run its file
	Summary []string  `json:"changes"`
	Size    int       `json:"size"`
}

// Entry returns the revision's line of the history.
func (s *Signed) Entry() Entry {
	e := Entry{Serial: s.Serial, Hash: s.Hash, Time: s.Time, By: s.By, Summary: append([]string{}, s.Summary...), Size: len(s.Bytes)}
	for _, m := range s.Members {
		if m.File == 0 {
			e.Nodes++
		}
	}
	return e
}

// State says how a node stands to the newest revision.
type State string

// The states.
const (
	Current    State = "current"
	Pending    State = "pending" // it has not had the revision, or is trying it out
	Refused    State = "refused"
	RolledBack State = "rolled_back"
	Drifted    State = "drifted" // its own file was edited
)

// Progress is what a node has done about revisions. One commit changes it, so a crash leaves the node on one revision
// or the other.
type Progress struct {
	// Source is the revision from which the running file comes, or 0 for the node's own file.
	Source uint64 `json:"source"`
	// OwnDigest is that of the node's own file when it was last read. Another one means that it has been edited.
	OwnDigest string `json:"own_digest"`
	// Handled is the serial of the latest file that the node has applied, or has failed to.
	Handled uint64 `json:"handled"`
	Failure State  `json:"failure,omitempty"` // Refused or RolledBack
	Reason  string `json:"reason,omitempty"`
	// OnTrial says that the node may still go back to the file from the revision Fallback.
	OnTrial  bool   `json:"on_trial,omitempty"`
	Fallback uint64 `json:"fallback,omitempty"`
}

// A Report is what a node tells the managing node about itself. It is also a row of `config status`.
type Report struct {
	Node     string `json:"node"`
	Revision uint64 `json:"revision"` // whose file it runs; 0 for its own
	State    State  `json:"state"`
	Reason   string `json:"reason"`
	Release  string `json:"release"`

	Received uint64    `json:"received"` // the newest revision that it has
	Digest   string    `json:"config_digest,omitempty"`
	Lines    []string  `json:"lines,omitempty"` // the addresses that it dials
	Time     time.Time `json:"time,omitzero"`   // by its own clock
}
