package admin

import (
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/revision"
)

// Operations on the revisions of the network file. Only ConfigHistory and ShowConfig work at any node.
var (
	PushConfig    = Op[PackedRevision, revision.Entry]{Name: "config.push", Changes: true}
	ConfigStatus  = Op[None, []revision.Report]{Name: "config.status"}
	ConfigHistory = Op[None, []revision.Entry]{Name: "config.history"}
	ShowConfig    = Op[RevisionNumber, ConfigFile]{Name: "config.show"}
	// PageConfig is a page of ConfigStatus, with the nodes that are not current first.
	PageConfig = Op[RowSearch, ConfigPage]{Name: "config.page"}
	// AwaitConfig waits until none of some nodes is pending, and returns the reports of those that are not current.
	AwaitConfig = Op[AwaitedNodes, []revision.Report]{Name: "config.await"}
	// LatestConfig returns what the next revision is to follow.
	LatestConfig = Op[None, ConfigBase]{Name: "config.latest"}
)

// ConfigPage is some nodes' reports.
type ConfigPage struct {
	Nodes []revision.Report `json:"nodes"`
	RowCounts
}

// AwaitedNodes are the nodes that AwaitConfig waits for.
type AwaitedNodes struct {
	Revision    uint64   `json:"revision"` // the wait fails once this is not the latest
	Nodes       []string `json:"nodes"`
	WaitSeconds float64  `json:"wait_seconds,omitempty"` // the answer comes after a minute at the latest
}

// PackedRevision is a signed revision, as revision.Pack returns it without a base.
type PackedRevision struct {
	Packed []byte `json:"packed"`
}

// ConfigBase is the node's newest revision, if it has one, and the file that it runs if that is its own.
type ConfigBase struct {
	PackedRevision
	OwnFile []byte `json:"own_file,omitempty"`
}

// RevisionNumber names a revision. 0 is the newest at the managing node, and otherwise the file that the node runs.
type RevisionNumber struct {
	Revision uint64 `json:"revision"`
}

// ConfigFile is the network file that a revision pushed.
type ConfigFile struct {
	Revision   uint64         `json:"revision"`
	File       string         `json:"file"`
	FileBase64 message.Base64 `json:"file_base64,omitempty"`
}
