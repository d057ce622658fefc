package peers

import (
	"time"

	"github.com/postroad-mq/postroad/internal/replica/member"
)

// A Phase says what a replica can do for its group.
type Phase string

const (
	Opening Phase = "opening" // its stores, at a start or after a failure
	Empty   Phase = "empty"   // it waits to be added
	Copying Phase = "copying"
	Ready   Phase = "ready"
	Damaged Phase = "damaged" // it waits to be removed
)

// A Report is what a replica keeps telling the others about itself.
type Report struct {
	Version int           `json:"version"` // the newest protocol that it speaks
	Release string        `json:"release"`
	Digest  string        `json:"digest"` // of its own network file
	ID      uint64        `json:"id,string"`
	Roster  member.Roster `json:"roster"`
	Phase   Phase         `json:"phase"`
	Trouble string        `json:"trouble,omitempty"` // why it does not work
	Free    int64         `json:"free"`              // bytes of disk
	Mended  int64         `json:"mended,omitempty"`  // damaged values and bodies, since its stores were opened

	// The newest entry of its log.
	LastTerm  uint64 `json:"last_term,omitempty"`
	LastIndex uint64 `json:"last_index,omitempty"`

	// These are set while it leads and serves.
	Serving uint64 `json:"serving,omitempty"` // its term
	Wanted  uint64 `json:"wanted,omitempty"`  // the oldest entry that some member may lack

	Clock time.Time `json:"clock,omitzero"` // the group's, as this replica has it; set while its data is open

	Received time.Time `json:"-"` // by this machine's clock
}
