package rollout

import (
	"bytes"
	"sync"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/revision"
)

// pushedFiles serves the whole process. The nodes of `postroad up` share one copy of their own file, and with this
// they share a pushed one too. Hundreds that each parsed it at the same moment would miss their heartbeats.
var pushedFiles parser

// A parser reads pushed files, and remembers the last one.
type parser struct {
	mu   sync.Mutex // guards last, and allows one parse at a time
	last *plan.Network
}

// parse reads a pushed file as if it lay at an absolute path.
func (p *parser) parse(path string, file revision.File) (*plan.Network, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.last; n != nil && n.File == path && n.Revision == file.Serial && n.Changed.Equal(file.Time) && bytes.Equal(n.Text, file.Text) {
		return n, nil
	}
	loaded, err := config.Parse(path, file.Text)
	if err != nil {
		return nil, fault.New(fault.Invalid, "this release cannot read it: %v", err).WithRemedy("upgrade the node")
	}
	p.last = plan.Open(loaded)
	p.last.Revision, p.last.Changed = file.Serial, file.Time
	return p.last, nil
}
