package audit

import (
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/pki"
)

// This file has the rows of a node's archive: the records that it has gathered, as numbered blocks.

// A Source names a chain.
type Source struct{ Node, Unit string }

func (s Source) append(b []byte) []byte {
	return binenc.AppendBytes(binenc.AppendBytes(b, s.Node), s.Unit)
}
func readSource(in *binenc.Reader) Source { return Source{in.Text(), in.Text()} }

// A Statement is what a node signs when it hands records to an archive.
type Statement struct {
	Source
	// After is the chain's head in that archive. It is From, unless records were lost or the unit went back.
	// An archive takes the records only at that head, so they cannot be replayed.
	After    Head
	From, To Head
}

// Purpose is that of a Statement's signature.
const Purpose = "audit head"

// Append appends the encoded statement.
func (s Statement) Append(b []byte) []byte {
	return s.To.Append(s.From.Append(s.After.Append(s.append(b))))
}

// ReadStatement reads what Append wrote.
func ReadStatement(in *binenc.Reader) Statement {
	return Statement{readSource(in), ReadHead(in), ReadHead(in), ReadHead(in)}
}

// A SignedHead is a head with the Statement that led to it. A node without a certificate leaves out the signature.
type SignedHead struct {
	Head
	Proof pki.Signed
	At    time.Time // when the archive took it
}

func (s SignedHead) append(b []byte) []byte {
	b = binenc.AppendBytes(binenc.AppendBytes(s.Append(b), s.Proof.Text), s.Proof.Certificate)
	return binenc.AppendInt(binenc.AppendBytes(b, s.Proof.Signature), s.At.UnixMilli())
}

func readSignedHead(in *binenc.Reader) SignedHead {
	return SignedHead{ReadHead(in), pki.Signed{Text: in.Bytes(), Certificate: in.Bytes(), Signature: in.Bytes()}, time.UnixMilli(in.Int())}
}

// A Chain is what an archive has of one source: the records from Trimmed to Latest.
type Chain struct {
	Source
	Trimmed Head // where retention has come to
	Latest  SignedHead
}

// Append appends the encoded chain.
func (c Chain) Append(b []byte) []byte { return c.Latest.append(c.Trimmed.Append(c.append(b))) }

// ReadChain reads what Append wrote.
func ReadChain(in *binenc.Reader) Chain {
	return Chain{readSource(in), ReadHead(in), readSignedHead(in)}
}

// A Block is a run in an archive.
type Block struct {
	Source
	Received time.Time
	Stored   time.Duration // by the unit's clock, which a step of the wall clock does not move
	Run      Run
	// Before is set if the run does not continue its chain. It is the head at which the chain broke off.
	Before *SignedHead
}

// Append appends the encoded block.
func (k Block) Append(b []byte) []byte {
	b = binenc.AppendInt(binenc.AppendInt(k.append(b), k.Received.UnixMilli()), k.Stored.Milliseconds())
	b = binenc.AppendBool(k.Run.Append(b), k.Before != nil)
	if k.Before != nil {
		b = k.Before.append(b)
	}
	return b
}

// ReadBlock reads what Append wrote.
func ReadBlock(in *binenc.Reader) Block {
	k := Block{Source: readSource(in), Received: time.UnixMilli(in.Int()), Stored: time.Duration(in.Int()) * time.Millisecond, Run: ReadRun(in)}
	if in.Bool() {
		k.Before = new(readSignedHead(in))
	}
	return k
}

// An Extent says which blocks an archive holds: those from First up to End.
type Extent struct {
	First, End uint64
	Bytes      int64
}

// Append appends the encoded extent.
func (e Extent) Append(b []byte) []byte {
	return binenc.AppendInt(binenc.AppendUint(binenc.AppendUint(b, e.First), e.End), e.Bytes)
}

// ReadExtent reads what Append wrote.
func ReadExtent(in *binenc.Reader) Extent { return Extent{in.Uint(), in.Uint(), in.Int()} }

// A Volume is the blocks from First up to End, which share an index.
type Volume struct {
	First, End       uint64
	Earliest, Latest int64 // of its records' times, in Unix milliseconds
}

// Append appends the encoded volume.
func (v Volume) Append(b []byte) []byte {
	return binenc.AppendInt(binenc.AppendInt(binenc.AppendUint(binenc.AppendUint(b, v.First), v.End), v.Earliest), v.Latest)
}

// ReadVolume reads what Append wrote.
func ReadVolume(in *binenc.Reader) Volume { return Volume{in.Uint(), in.Uint(), in.Int(), in.Int()} }

// Shipped says how far the managing node has one of this node's chains.
type Shipped struct {
	Head  Head   // as the managing node last gave it
	Block uint64 // of this node's archive, from which to go on
}

// Append appends the encoded position.
func (s Shipped) Append(b []byte) []byte { return binenc.AppendUint(s.Head.Append(b), s.Block) }

// ReadShipped reads what Append wrote.
func ReadShipped(in *binenc.Reader) Shipped { return Shipped{ReadHead(in), in.Uint()} }
