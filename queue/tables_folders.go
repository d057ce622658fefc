package queue

import "github.com/postroad-mq/postroad/internal/binenc"

// A Landing is a message that an inbox has written under a temporary name. It has landed if that name is gone.
type Landing struct {
	Part string `json:"part"`           // the whole temporary path, as a reload may change the folder
	Name string `json:"name,omitempty"` // where the file lands, if that can be told beforehand
	// Token is the file's folder.Version.Token, for an inbox with a command.
	Token string `json:"token,omitempty"`
	// Obsolete says that a newer put has the name, so the part is removed instead.
	Obsolete bool `json:"obsolete,omitempty"`
}

// A PutTime says when a message was put, in Unix milliseconds, by two witnesses.
type PutTime struct {
	Origin   string `json:"origin"`
	ByOrigin int64  `json:"by_origin"` // by the clock of that node
	ByAge    int64  `json:"by_age"`    // by this node's clock, less the message's age
}

// A SentFile is a file that an outbox has put. ID and Token are those of its folder.Version.
type SentFile struct {
	ID         string // in the row's key, not its value
	Token      string
	Name       string
	Digest     string // the start of its content's hash
	BirthNanos int64
	Linked     bool // it had other names too
}

func (f SentFile) append(b []byte) []byte {
	b = binenc.AppendBytes(binenc.AppendBytes(binenc.AppendBytes(b, f.Token), f.Name), f.Digest)
	return binenc.AppendBool(binenc.AppendInt(b, f.BirthNanos), f.Linked)
}

func readSentFile(in *binenc.Reader) SentFile {
	return SentFile{Token: in.Text(), Name: in.Text(), Digest: in.Text(), BirthNanos: in.Int(), Linked: in.Bool()}
}
