package transfer

import (
	"io"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/ranges"
	"github.com/postroad-mq/postroad/internal/spool"
)

// A Spool is where one peer's bodies arrive. Equal values are the same place. Every method may wait for the disk.
type Spool interface {
	// Pin keeps a body that the spool has already, or returns nil.
	Pin(hash message.Hash) *Pin
	// PartBytes returns how much of a body earlier attempts have left.
	PartBytes(hash message.Hash) int64
	// Part opens what there is of a body.
	Part(hash message.Hash) (Part, error)
}

// A Pin keeps a body in its spool until Release is called.
type Pin struct {
	Size    int64
	Release func()
}

// A Part is a body that is arriving; see spool.Part.
type Part interface {
	io.WriterAt
	Have() ranges.Set
	Finish(size int64, want message.Hash) (*Pin, error)
	Suspend()
	Discard()
}

// From returns the Spool for what peer sends to a unit.
func From(peer string, s *spool.Spool) Spool { return peerSpool{peer, s} }

type peerSpool struct {
	peer  string
	spool *spool.Spool
}

func (s peerSpool) Pin(hash message.Hash) *Pin { return pinOf(s.spool.Pin(hash)) }

func (s peerSpool) PartBytes(hash message.Hash) int64 {
	return s.spool.PartBytes(s.peer, hash.String())
}

func (s peerSpool) Part(hash message.Hash) (Part, error) {
	part, err := s.spool.Part(s.peer, hash.String())
	if err != nil {
		return nil, err
	}
	return spoolPart{part}, nil
}

type spoolPart struct{ *spool.Part }

func (p spoolPart) Finish(size int64, want message.Hash) (*Pin, error) {
	pin, err := p.Part.Finish(size, want)
	return pinOf(pin), err
}

func pinOf(pin *spool.Pin) *Pin {
	if pin == nil {
		return nil
	}
	return &Pin{Size: pin.Size, Release: pin.Release}
}
