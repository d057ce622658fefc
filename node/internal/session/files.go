package session

import (
	"io"
	"sync"

	"github.com/postroad-mq/postroad/internal/descriptors"
	"github.com/postroad-mq/postroad/internal/fault"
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
	if c.session.trusted {
		return c.reader.Open(tag)
	}
	giveBack, err := c.session.takeDescriptor()
	if err != nil {
		return nil, err
	}
	file, err := c.reader.Open(tag)
	if err != nil {
		giveBack()
		return nil, err
	}
	return countedFile{file, giveBack}, nil
}

type countedFile struct {
	io.ReadSeekCloser
	giveBack func()
}

func (f countedFile) Close() error {
	defer f.giveBack()
	return f.ReadSeekCloser.Close()
}
