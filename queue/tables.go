package queue

import (
	"encoding/binary"
	"encoding/json"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/custody"
	"github.com/postroad-mq/postroad/internal/ranges"
	"github.com/postroad-mq/postroad/internal/revision"
)

// These are all the tables of a unit's notes. To add one, declare it here with a new prefix and a codec for its
// values. Prefixes and encodings are stored, so they never change, except that fields may be added at a value's end.
var (
	// pausedTable has a row for each paused queue, by kind/name.
	pausedTable = newTable("paused/", presenceCodec)
	// markTable has the last message stored of each incoming flow, by peer/unit/destination/cluster/priority/epoch.
	markTable = newTable("mark/", codec[Mark]{appendMark, readMark})

	// ProducerTable has the numbers of the requests that were applied, by the producer's source and user.
	ProducerTable = newTable("producer/", codec[ranges.Set]{ranges.Set.Append, ranges.Read})
	// IDTable has a digest of the body of each message with a producer's own id, by destination/id.
	IDTable = newTable("id/", bytesCodec)
	// BatchTable has a digest of the messages of each batch with a producer's own id, by destination/id.
	BatchTable = newTable("batch/", bytesCodec)

	// streamTable has this node's custody streams, and streamRecordTable their protocol's state, by id in hex.
	streamTable       = newTable("stream/", codec[Stream]{Stream.append, readStream})
	streamRecordTable = newTable("stream-record/", codec[custody.Record]{custody.Record.Append, custody.ReadRecord})
	// ledgerFloorTable and ledgerBlockTable have what has arrived of other nodes' streams, by origin/id and then block.
	ledgerFloorTable = newTable("ledger/", numberCodec)
	ledgerBlockTable = newTable("ledger-block/", blockCodec)
	// CustodyNodeTable has a row for each node that is known to support custody.
	CustodyNodeTable = newTable("custody-node/", presenceCodec)

	// LossTable has the neighbours that were wiped or restored, until an operator dismisses that.
	LossTable = newTable("reset/", jsonCodec[Loss]())
	// PeerTable has what each neighbour last said of its data folder, by name.
	PeerTable = newTable("peer/", codec[Peer]{Peer.append, readPeer})
	// PausedChannelTable has a row for each neighbour whose channel is paused, with the Unix millisecond at which
	// the pause ends, or 0 if only an operator ends it.
	PausedChannelTable = newTable("paused-channel/", codec[int64]{appendPauseEnd, readPauseEnd})

	// RevisionTable has the history of the pushed network file, by serial.
	RevisionTable = newTable("revision/", jsonCodec[revision.Entry]())
	// RevisionPartTable has the bytes of the latest revisions, by serial/offset.
	RevisionPartTable = newTable("revision-part/", bytesCodec)
	// RevisionProgressTable has which revision the node runs, under the empty key.
	RevisionProgressTable = newTable("revision-progress/", jsonCodec[revision.Progress]())
	// RevisionReportTable has, at the managing node, what each node last said of its revision, by name.
	RevisionReportTable = newTable("revision-report/", jsonCodec[revision.Report]())

	// TailTable has how far each topic log's readers have been told of it, by match/.
	TailTable = newTable("tail/", cursorCodec)
	// PositionTable has the place of each durable reader that is behind the tail, by match/reader.
	PositionTable = newTable("position/", cursorCodec)
	// LatestTable has where each topic's latest publication lies, by match/topic.
	LatestTable = newTable("latest/", codec[Latest]{Latest.append, readLatest})
	// SeenTable has the publications that have arrived, by origin/epoch/slot.
	SeenTable = newTable("seen/", codec[Seen]{Seen.append, readSeen})
	// GroupTable has the consumer groups, by name.
	GroupTable = newTable("group/", jsonCodec[GroupDefinition]())
	// InterestTable has a row for each pattern that a neighbouring broker wants, by neighbour/pattern.
	InterestTable = newTable("interest/", presenceCodec)
	// SubscribedTable has the patterns of the `subscriptions` behind each neighbouring broker, by neighbour.
	SubscribedTable = newTable("subscribed/", jsonCodec[[]string]())
	// NewestTable has the newest publication of each file name under `latest_only`, by match/topic, a zero, and the name.
	NewestTable = newTable("newest/", codec[Newest]{Newest.append, readNewest})
	// FeedTable has the `subscriptions` of this node, by destination.
	FeedTable = newTable("feed/", jsonCodec[Feed]())
	// FedTable has what the `subscriptions` with `from: retained` have had, by destination/topic.
	FedTable = newTable("fed/", jsonCodec[Fed]())
	// ResetTable has the wipes and restores of brokers that this one has heard of, by node/id.
	ResetTable = newTable("broker-reset/", jsonCodec[Reset]())
	// RepairTable has how far the repair after those has come, under the empty key.
	RepairTable = newTable("repair/", jsonCodec[Repair]())
	// UnheardTable has a row for each neighbouring broker that has not yet said what it wants.
	UnheardTable = newTable("unheard/", flagCodec)
	// UntoldTable has a row for each neighbouring broker that has not yet been told all that this one wants.
	UntoldTable = newTable("untold/", flagCodec)
	// TreeTable has the broker tree as it was last applied, under the empty key.
	TreeTable = newTable("tree/", codec[Tree]{Tree.append, readTree})

	// LandingTable has the messages that an inbox may have landed and has not acknowledged, by inbox/message.
	LandingTable = newTable("landing/", jsonCodec[Landing]())
	// PutTimeTable has the put that each name of a replacing inbox last had, by inbox/digest of the name.
	PutTimeTable = newTable("put-time/", jsonCodec[PutTime]())
	// SentFileTable has the files that an outbox has put and not yet removed, by outbox, a zero byte and ID.
	SentFileTable = newTable("sent-file/", codec[SentFile]{SentFile.append, readSentFile})
)

var (
	// A presenceCodec is for rows that say everything by being there.
	presenceCodec = codec[struct{}]{
		func(_ struct{}, b []byte) []byte { return b },
		func(*binenc.Reader) struct{} { return struct{}{} },
	}
	flagCodec   = codec[bool]{func(v bool, b []byte) []byte { return binenc.AppendBool(b, v) }, (*binenc.Reader).Bool}
	bytesCodec  = codec[[]byte]{func(v, b []byte) []byte { return append(b, v...) }, (*binenc.Reader).Rest}
	cursorCodec = codec[Cursor]{func(c Cursor, b []byte) []byte { return c.Append(b) }, ReadCursor}
)

// jsonCodec is for a struct of plain fields, which always encodes.
func jsonCodec[V any]() codec[V] {
	return codec[V]{
		func(v V, b []byte) []byte {
			text, err := json.Marshal(v)
			if err != nil {
				panic(err)
			}
			return append(b, text...)
		},
		func(in *binenc.Reader) (v V) {
			if json.Unmarshal(in.Rest(), &v) != nil {
				in.Fail()
			}
			return v
		},
	}
}

// The epoch of a mark is in its key.
func appendMark(m Mark, b []byte) []byte {
	return binenc.AppendBytes(binenc.AppendUint(b, m.Seq), m.ID)
}

func readMark(in *binenc.Reader) Mark { return Mark{Position{Seq: in.Uint()}, in.Text()} }

// A pause without an end has an empty value.
func appendPauseEnd(end int64, b []byte) []byte {
	if end == 0 {
		return b
	}
	return binenc.AppendInt(b, end)
}

func readPauseEnd(in *binenc.Reader) int64 {
	if in.Len() == 0 {
		return 0
	}
	return in.Int()
}

// A Peer identifies a neighbour's data folder, and one start of a node on it.
type Peer struct{ Store, Starts, Process uint64 }

func (p Peer) append(b []byte) []byte {
	return binenc.AppendUint(binenc.AppendUint(binenc.AppendUint(b, p.Store), p.Starts), p.Process)
}

func readPeer(in *binenc.Reader) Peer { return Peer{in.Uint(), in.Uint(), in.Uint()} }

// Latest says where a topic's latest publication lies.
type Latest struct {
	Kept  bool // in the queue of kept publications, not in the log
	Place Place
}

func (l Latest) append(b []byte) []byte { return l.Place.Append(binenc.AppendBool(b, l.Kept)) }

func readLatest(in *binenc.Reader) Latest { return Latest{in.Bool(), ReadPlace(in)} }

// SeenBits is how many numbers one Seen covers.
const SeenBits = 1024

// Seen says which publications of one block of numbers have arrived.
type Seen struct {
	Block  uint64
	Newest int64 // the latest time of a put among them, in Unix milliseconds
	Bitmap [SeenBits / 8]byte
}

func (s Seen) append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, s.Block), uint64(s.Newest))
	return append(b, s.Bitmap[:]...)
}

func readSeen(in *binenc.Reader) (s Seen) {
	if b := in.Take(16 + len(s.Bitmap)); b != nil {
		s.Block, s.Newest = binary.BigEndian.Uint64(b), int64(binary.BigEndian.Uint64(b[8:]))
		copy(s.Bitmap[:], b[16:])
	}
	return s
}

// A GroupDefinition is what a restart needs to know of a consumer group.
type GroupDefinition struct {
	Patterns []string        `json:"patterns"`
	Retries  *int            `json:"retries,omitempty"`
	History  json.RawMessage `json:"history,omitempty"` // how far the broker has fetched it
	Since    time.Time       `json:"since,omitzero"`    // when it was made or rewound

	Where     string `json:"where,omitzero"`     // a selector
	Owner     string `json:"owner,omitzero"`     // the user who made it
	Temporary bool   `json:"temporary,omitzero"` // it ends with its last member
}

// A Tree is the links between brokers.
type Tree struct {
	MovedAt int64 // when a broker last moved, in Unix seconds
	Links   [][2]string
}

func (t Tree) append(b []byte) []byte {
	b = binenc.AppendInt(b, t.MovedAt)
	for _, link := range t.Links {
		b = binenc.AppendBytes(binenc.AppendBytes(b, link[0]), link[1])
	}
	return b
}

func readTree(in *binenc.Reader) Tree {
	t := Tree{MovedAt: in.Int()}
	for in.Len() > 0 {
		t.Links = append(t.Links, [2]string{in.Text(), in.Text()})
	}
	return t
}
