package session

import (
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
)

// A transaction is limited by its bytes. It is kept in memory until it commits, and is never split.
const (
	// OperationBytes is the least that a put or an acknowledgement counts.
	OperationBytes = 1 << 10
	// maxTransactionBytes is the limit, beyond one message of the largest size.
	maxTransactionBytes = 17 << 20
)

// TransactionBytes returns what the put counts toward the limit of a transaction.
func (p *Put) TransactionBytes() int {
	h := &p.Header
	size := len(p.Body) + len(h.Parts) + len(h.ID) + len(h.Name) + len(h.Type) + len(h.Key) + len(h.CorrelationID) + len(h.Path)
	for _, f := range h.Fields {
		size += len(f.Name) + len(f.Value)
	}
	return max(size, OperationBytes)
}

func (t *Transaction) bytes() int {
	size := len(t.Acks) * OperationBytes
	for i := range t.Puts {
		size += t.Puts[i].TransactionBytes()
	}
	return size
}

// CheckTransaction refuses a transaction of too many bytes. Gateways apply it to all that a connection has open.
func (s *Service) CheckTransaction(bytes int) error {
	limit := maxTransactionBytes + s.router.View().Self.MaxMessageSize
	if int64(bytes) <= limit {
		return nil
	}
	return fault.New(fault.TooLarge, "a connection's open transactions may hold %s, where each message that is sent or "+
		"acknowledged counts at least %s", names.FormatSize(limit), names.FormatSize(OperationBytes)).WithRemedy("commit sooner")
}
