// Package revision is the signed form in which a network file and its certificates reach every node.
//
// A revision is complete in itself: a node that has missed any number of earlier ones needs only the newest.
// It holds no key. docs/guides/pushing.md has the behaviour, and docs/internals/channel-protocol.md how it travels.
package revision

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
)

// Limits on a revision. Packed, it must fit into one request of the client protocol. That is about 12,000 nodes.
const (
	MaxBytes       = 16 << 20
	MaxPackedBytes = 2560 << 10
	maxListEntries = 100_000
)

// magic starts what is signed, so that no other signature by the CA can pass for a revision's.
const magic = "postroad revision 1\n"

// A Revision says which file each node is to run, and with which certificate.
type Revision struct {
	Network string
	Serial  uint64 // from 1
	Parent  Hash   // zero for the first
	Time    time.Time
	By      string
	Summary []string // what it changes, for people
	// RollbackAfter is how long a node that this revision cuts off keeps trying.
	RollbackAfter time.Duration

	// Files starts with the file that was pushed. The others are earlier ones, which `push --to` has left nodes on.
	Files       []File
	Members     []Member // by name
	Authorities [][]byte // the CA certificates, in DER
	Revoked     []string
}

// A File is one version of the network file.
type File struct {
	Serial uint64 // of the revision that pushed it; 0 stands for each node's own file, and has no text
	Time   time.Time
	Text   []byte
	Digest string
	// Logins repeats the file's users, so that a node that cannot read the file still learns of those that are gone.
	Logins []Login
}

// A Login is a user's name and password.
type Login struct{ Name, PasswordHash string }

// A Member is a node of the network.
type Member struct {
	Name        string
	File        int    // an index into Files
	Certificate []byte // in DER; empty if the node has none that works
}

// Member returns the named node, and false if the revision does not have it.
func (r *Revision) Member(name string) (Member, bool) {
	i, found := slices.BinarySearchFunc(r.Members, name, func(m Member, name string) int { return strings.Compare(m.Name, name) })
	if !found {
		return Member{}, false
	}
	return r.Members[i], true
}

// FileFor returns the file that a node is to run. Its Serial is 0 if the revision leaves the node on its own file.
func (r *Revision) FileFor(node string) File {
	if m, found := r.Member(node); found {
		return r.Files[m.File]
	}
	return File{}
}

// A Hash identifies a revision, whatever its signature.
type Hash [sha256.Size]byte

// MarshalText implements encoding.TextMarshaler.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hash) UnmarshalText(text []byte) error {
	if hex.DecodedLen(len(text)) != len(h) {
		return errors.New("a hash must have 64 hexadecimal digits")
	}
	_, err := hex.Decode(h[:], text)
	return err
}

// Signed is a revision with its encoding. Nothing in it may be changed.
type Signed struct {
	Revision
	Hash      Hash
	Bytes     []byte // all of it, as stored
	Body      []byte // the part of Bytes that is signed
	Signature []byte
}

// Sign encodes r, and has sign make the signature.
func Sign(r *Revision, sign func(body []byte) ([]byte, error)) (*Signed, error) {
	body := r.encode()
	signature, err := sign(body)
	if err != nil {
		return nil, err
	}
	return Decode(binenc.AppendBytes(binenc.AppendBytes(nil, body), signature))
}

// encode sets line feeds between the parts that change separately, because Pack compares lines.
func (r *Revision) encode() []byte {
	text := binenc.AppendBytes[string]
	b := binenc.AppendUint(text([]byte(magic), r.Network), r.Serial)
	b = binenc.AppendInt(append(b, r.Parent[:]...), r.Time.Unix())
	b = appendList(text(b, r.By), r.Summary, text)
	b = binenc.AppendUint(b, uint64(r.RollbackAfter))
	b = appendList(b, r.Files, func(b []byte, f File) []byte {
		b = text(binenc.AppendInt(binenc.AppendUint(b, f.Serial), f.Time.Unix()), f.Digest)
		b = append(binenc.AppendUint(b, uint64(len(f.Text))), '\n')
		b = append(append(b, f.Text...), '\n')
		return appendList(b, f.Logins, func(b []byte, l Login) []byte { return append(text(text(b, l.Name), l.PasswordHash), '\n') })
	})
	b = appendList(b, r.Members, func(b []byte, m Member) []byte {
		return append(binenc.AppendUint(text(append(binenc.AppendBytes(b, m.Certificate), '\n'), m.Name), uint64(m.File)), '\n')
	})
	return appendList(appendList(b, r.Authorities, binenc.AppendBytes[[]byte]), r.Revoked, text)
}

// Decode reads a revision, which keeps data. It does not check the signature.
func Decode(data []byte) (*Signed, error) {
	if len(data) > MaxBytes {
		return nil, errTooLarge()
	}
	outer := binenc.NewReader(data)
	s := &Signed{Bytes: data, Body: outer.Bytes(), Signature: outer.Bytes()}
	in := binenc.NewReader(s.Body)
	if string(in.Take(len(magic))) != magic {
		return nil, fault.New(fault.Invalid, "it is not a revision that this release can read")
	}
	s.decode(&in) // A later release may add fields at the end.
	if outer.Err() != nil || outer.Len() > 0 || in.Err() != nil || !s.isConsistent() {
		return nil, fault.New(fault.Invalid, "the revision is damaged")
	}
	s.Hash = sha256.Sum256(s.Body)
	return s, nil
}

func (r *Revision) decode(in *binenc.Reader) {
	r.Network, r.Serial = in.Text(), uint64(in.Max(math.MaxInt64))
	copy(r.Parent[:], in.Take(len(r.Parent)))
	r.Time, r.By, r.Summary = time.Unix(in.Int(), 0).UTC(), in.Text(), readList(in, in.Text)
	r.RollbackAfter = time.Duration(in.Size())
	r.Files = readList(in, func() File {
		f := File{Serial: in.Uint(), Time: time.Unix(in.Int(), 0).UTC(), Digest: in.Text()}
		size := in.Count()
		in.Byte()
		f.Text = in.Take(size)
		in.Byte()
		f.Logins = readList(in, func() Login {
			defer in.Byte()
			return Login{in.Text(), in.Text()}
		})
		return f
	})
	r.Members = readList(in, func() Member {
		defer in.Byte()
		certificate := in.Bytes()
		in.Byte()
		return Member{Name: in.Text(), File: int(in.Max(maxListEntries)), Certificate: certificate}
	})
	r.Authorities, r.Revoked = readList(in, in.Bytes), readList(in, in.Text)
}

func (r *Revision) isConsistent() bool {
	for i, m := range r.Members {
		if m.File >= len(r.Files) || i > 0 && r.Members[i-1].Name >= m.Name {
			return false
		}
	}
	return r.Serial > 0 && len(r.Files) > 0 && r.Files[0].Serial == r.Serial && r.RollbackAfter > 0
}

func appendList[T any](b []byte, list []T, appendItem func([]byte, T) []byte) []byte {
	b = binenc.AppendUint(b, uint64(len(list)))
	for _, item := range list {
		b = appendItem(b, item)
	}
	return b
}

func readList[T any](in *binenc.Reader, readItem func() T) (list []T) {
	for range in.Max(int64(min(maxListEntries, in.Len()))) {
		list = append(list, readItem())
	}
	return list
}

func errTooLarge() error {
	return fault.New(fault.TooLarge, "a revision may have %d MiB, or %d KiB when compressed", MaxBytes>>20, MaxPackedBytes>>10).
		WithRemedy("put what nodes share into roles")
}
