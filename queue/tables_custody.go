package queue

import (
	"math"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/custody"
)

// A Stream is an origin's numbered messages for one destination queue and priority.
type Stream struct {
	To       string // queue@node
	Cluster  string // if To was chosen as one of its members
	Priority uint8
	End      int64 // one more than the highest number that has been handed over
}

func (s Stream) append(b []byte) []byte {
	return binenc.AppendInt(append(binenc.AppendBytes(binenc.AppendBytes(b, s.To), s.Cluster), s.Priority), s.End)
}

func readStream(in *binenc.Reader) Stream { return Stream{in.Text(), in.Text(), in.Byte(), in.Int()} }

var (
	numberCodec = codec[int64]{
		func(n int64, b []byte) []byte { return binenc.AppendUint(b, uint64(n)) },
		func(in *binenc.Reader) int64 { return in.Max(math.MaxInt64) },
	}
	blockCodec = codec[custody.Block]{
		func(block custody.Block, b []byte) []byte { return append(b, block[:]...) },
		func(in *binenc.Reader) (block custody.Block) {
			copy(block[:], in.Take(len(block)))
			return block
		},
	}
)

// A Loss is what a neighbour may have lost with its data folder: for each destination, the most messages.
type Loss struct {
	AtMost map[string]int64 `json:"at_most"`
}
