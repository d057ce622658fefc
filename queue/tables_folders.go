package queue

// A Landing is a message that an inbox has written under a temporary name. It has landed if that name is gone.
type Landing struct {
	Part string `json:"part"` // the whole temporary path, as a reload may change the folder
	// For an inbox with a command: where the file lands, and its folder.Version.Token.
	Name  string `json:"name,omitempty"`
	Token string `json:"token,omitempty"`
}

// A PutTime says when a message was put, in Unix milliseconds, by two witnesses.
type PutTime struct {
	Origin   string `json:"origin"`
	ByOrigin int64  `json:"by_origin"` // by the clock of that node
	ByAge    int64  `json:"by_age"`    // by this node's clock, less the message's age
}

// A SentFile is a file that an outbox has put. ID and Token are those of its folder.Version.
type SentFile struct {
	ID         string `json:"id"`
	Token      string `json:"token"`
	Name       []byte `json:"name"` // need not be UTF-8
	Hash       string `json:"hash"`
	BirthNanos int64  `json:"birth,omitempty"`
	Linked     bool   `json:"linked,omitempty"` // it had other names too
}
