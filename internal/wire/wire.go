// Package wire is the native protocol between an application and its node: the frames, a connection that coalesces
// writes and keeps itself alive, and the handshake. docs/internals/protocol.md describes it for other implementations.
package wire

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
)

// Each side begins with Magic, and states its Version in its first frame.
const (
	Magic   = "POSTROAD"
	Version = 1
)

// Limits of the protocol.
const (
	MaxHelloBytes  = 8 << 10   // the first frame
	MaxFrameBytes  = 4 << 20   // any other frame
	MaxChunkBytes  = 256 << 10 // of a body, in one Chunk or for one Fetch
	MaxWindow      = 8192      // how far a numbered request may be ahead of the oldest unanswered one
	MaxWindowBytes = 8 << 20   // unanswered numbered requests, beyond which a client sends no more
	MaxTransaction = 256       // puts and acknowledgements in one Commit
	MaxList        = 65536     // tags or patterns in one frame
	MaxReasonBytes = 1024      // why a message was returned or rejected

	HelloTimeout = 10 * time.Second
	Heartbeat    = 5 * time.Second
	IdleTimeout  = 30 * time.Second
	// A node with replicas beats faster, and its clients give up on it sooner.
	replicaHeartbeat   = 500 * time.Millisecond
	replicaIdleTimeout = 3 * time.Second
)

// ErrUnreachable means that no node answered.
var ErrUnreachable = errors.New("node unreachable")

// A Type is a frame's first byte. The numbers never change.
type Type uint8

// Frames from a client.
const (
	TypeHello    Type = 1
	TypePing     Type = 2 // also from a node
	TypeProducer Type = 3
	TypePut      Type = 4
	TypePrepare  Type = 5
	TypeCommit   Type = 6
	TypeDecide   Type = 7
	TypeBye      Type = 8
	TypeUpload   Type = 9
	TypeChunk    Type = 10
	TypeAbort    Type = 11
	TypeConsume  Type = 12
	TypeGrant    Type = 13
	TypeHold     Type = 14
	TypeSettle   Type = 15
	TypeFetch    Type = 16
	TypePatterns Type = 17
	TypeKnown    Type = 18
	TypeCancel   Type = 19
	TypeChecks   Type = 20
	TypeAdmin    Type = 21
	TypeBackup   Type = 22
)

// Frames from a node.
const (
	TypeWelcome Type = 64
	TypeRefusal Type = 65
	TypeReply   Type = 66
	TypeConfirm Type = 67
	TypeDeliver Type = 68
	TypeCheck   Type = 69
	TypePart    Type = 70
)

const lengthBytes = 4

// Begin appends the start of a frame to b. Once its fields have followed, End must be called on it.
func Begin(b []byte, t Type) []byte { return append(b, 0, 0, 0, 0, byte(t)) }

// End fills in the length of the one frame that b holds, and returns b.
func End(b []byte) []byte {
	binary.LittleEndian.PutUint32(b, uint32(len(b)-lengthBytes))
	return b
}

// Split takes the first frame from b, which must begin with a whole one.
func Split(b []byte) (t Type, payload, rest []byte) {
	end := lengthBytes + int(binary.LittleEndian.Uint32(b))
	return Type(b[lengthBytes]), b[lengthBytes+1 : end : end], b[end:]
}

// Malformed is the refusal of a frame that cannot be decoded, or has no place where it came.
func Malformed(t Type) error {
	return fault.New(fault.Invalid, "a frame of type %d is malformed or out of place", t).
		WithRemedy("use a client and a node that speak protocol version %d", Version)
}
