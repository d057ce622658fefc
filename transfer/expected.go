package transfer

import (
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
)

// An Expected is a message whose body has just been given a part in a spool, for a peer to fill.
type Expected struct {
	Header message.Header
	Peer   string
	Spool  *spool.Spool
}
