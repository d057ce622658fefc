package session

import (
	"errors"
	"io"
	"sync"

	"github.com/postroad-mq/postroad/internal/descriptors"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/queue"
)

// takeDescriptor counts a file that is about to be opened for an application. giveBack may be called more than once.
func (s *Session) takeDescriptor() (giveBack func(), err error) {
	if s.trusted {
		return func() {}, nil
	}
	if !descriptors.Take(descriptors.File) {
		return nil, fault.New(fault.Full, "the node is moving as many large bodies as its limit of %d open files allows",
			descriptors.Limit()).WithRemedy("try again, or raise that limit (LimitNOFILE or ulimit -n)")
	}
	return sync.OnceFunc(descriptors.Return), nil
}

// Open counts the body's file until it is closed.
func (c *consumer) Open(tag uint64) (io.ReadSeekCloser, error) {
	giveBack, err := c.session.takeDescriptor()
	if err != nil {
		return nil, err
	}
	file, err := c.reader.Open(tag)
	if err != nil {
		giveBack()
		return nil, err
	}
	return openBody{file, giveBack, c.leases, tag}, nil
}

// An openBody is the spooled body of a delivery.
type openBody struct {
	io.ReadSeekCloser
	giveBack func()
	leases   *queue.Consumer // nil if the delivery has no lease
	tag      uint64
}

// Read takes a failure for one that may pass. A leased message goes back to its queue, with no attempt counted.
func (b openBody) Read(p []byte) (int, error) {
	n, err := b.ReadSeekCloser.Read(p)
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	case b.leases != nil:
		return n, b.leases.Postpone(b.tag, err)
	}
	return n, fault.New(fault.Internal, "the stored body cannot be read: %v", err).
		WithRemedy("try again, and if this lasts, check the node's disk")
}

func (b openBody) Close() error {
	defer b.giveBack()
	return b.ReadSeekCloser.Close()
}
