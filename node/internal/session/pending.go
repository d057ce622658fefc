package session

import (
	"context"
	"io"

	"github.com/postroad-mq/postroad/internal/message"
)

// Service opens sessions on one node.
type Service struct{}

// Info describes the node.
func (s *Service) Info() Info { panic("pending") }

// Open checks a login and starts a session.
func (s *Service) Open(ctx context.Context, login Login) (*Session, error) { panic("pending") }

// Trusted starts a session for the node's own work, with every permission.
func (s *Service) Trusted() *Session { panic("pending") }

// A Session is one application's standing at the node. It is safe for concurrent use.
type Session struct{}

// Close closes the session's consumers, and suspends its uploads.
func (s *Session) Close() { panic("pending") }

// A Number makes a request safe to send again after a lost connection: a repeat gets the first outcome and changes
// nothing. A producer numbers its requests from 1 and sends them in order. The zero Number turns this off.
type Number struct {
	Source message.Source
	N      uint64
}

// Forget drops what the node remembers about a producer that has had every answer and will not return.
func (s *Session) Forget(source message.Source) { panic("pending") }

// Put stores a message. It blocks only for rate limits and while the committer is behind.
// A message without an id gets n.Source.ID(n.N) if it is numbered, and otherwise one of the node's.
func (s *Session) Put(ctx context.Context, n Number, p *Put, done func(id string, err error)) {
	panic("pending")
}

// PutWait is an unnumbered Put that waits for the outcome.
func (s *Session) PutWait(ctx context.Context, p *Put) (id string, err error) { panic("pending") }

// Commit applies a transaction whole or not at all. It fills in the Header.ID of puts that lack one.
func (s *Session) Commit(ctx context.Context, n Number, t *Transaction, done func(error)) {
	panic("pending")
}

// Prepare stores a message without delivering it, until Decide. Header.Producer must be set.
func (s *Session) Prepare(ctx context.Context, n Number, p *Put, done func(id string, err error)) {
	panic("pending")
}

// Decide commits or rolls back a prepared message.
func (s *Session) Decide(n Number, id string, commit bool, done func(error)) { panic("pending") }

// AnswerChecks offers this session as a member of a producer group until it closes. The node calls ask, which must
// not block, about messages that have stayed undecided. The answer is a call to Decide, or silence.
func (s *Session) AnswerChecks(producer string, ask func(message.Entry)) error { panic("pending") }

// Consume opens a consumer with no credit. For a Reading with patterns it is a Subscription.
func (s *Session) Consume(r Reading) (Consumer, error) { panic("pending") }

// Admin runs an operation of package admin. It is an admin.Caller.
func (s *Session) Admin(ctx context.Context, name string, args []byte) ([]byte, error) {
	panic("pending")
}

// Backup writes an archive of the running node.
func (s *Session) Backup(ctx context.Context, w io.Writer) error { panic("pending") }

// Upload starts or resumes a large body. A second upload with the same token takes over from the first.
func (s *Session) Upload(r UploadRequest) (*Upload, error) { panic("pending") }

// An Upload is a body on its way into the spool. Write it from Offset on, and then name it in a Put.
type Upload struct{}

// Offset returns how many bytes the node has.
func (u *Upload) Offset() int64 { panic("pending") }

// Write appends to the body.
func (u *Upload) Write(p []byte) (int, error) { panic("pending") }

// Abort discards the upload.
func (u *Upload) Abort() { panic("pending") }
