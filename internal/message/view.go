package message

import (
	"time"
	"unicode/utf8"
)

// A View is a message as JSON shows it, on the command line and over HTTP.
type View struct {
	ID            string            `json:"id"`
	Origin        string            `json:"origin"`
	Queue         string            `json:"queue,omitempty"`
	Topic         string            `json:"topic,omitempty"`
	Priority      int               `json:"priority"`
	Persistent    bool              `json:"persistent"`
	PutAt         time.Time         `json:"put_at"`
	Size          int64             `json:"size"`
	Attempts      int               `json:"attempts"`
	Body          *string           `json:"body,omitempty"`
	BodyBase64    []byte            `json:"body_base64,omitempty"`
	Key           string            `json:"key,omitempty"`
	Name          string            `json:"name,omitempty"`
	Type          string            `json:"type,omitempty"`
	Producer      string            `json:"producer,omitempty"`
	Headers       map[string]string `json:"headers,omitempty"`
	ReplyTo       string            `json:"reply_to,omitempty"`
	CorrelationID string            `json:"correlation_id,omitempty"`
	SenderID      string            `json:"sender_id,omitempty"`
	TTLSeconds    float64           `json:"ttl_seconds,omitempty"`
	Group         *GroupView        `json:"group,omitempty"`
	File          *FileView         `json:"file,omitempty"`
	Dead          *DeadView         `json:"dead,omitempty"`
	ExactView
}

// GroupView places a member in its group. Index counts from 1, and is absent for the group as a whole.
type GroupView struct {
	ID    string `json:"id"`
	Index int    `json:"index,omitempty"`
	Count int    `json:"count"`

	IDBase64 Base64 `json:"id_base64,omitempty"`
}

// FileView describes a file message. Path is where it was written, if it was.
type FileView struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	BLAKE3 string `json:"blake3,omitempty"`
	Path   string `json:"path,omitempty"`

	NameBase64 Base64 `json:"name_base64,omitempty"`
	PathBase64 Base64 `json:"path_base64,omitempty"`
}

// DeadView says why a message is a dead letter, and where it was going.
type DeadView struct {
	Reason string `json:"reason"`
	Queue  string `json:"queue"`
}

// NewView describes a message of the given queue, without its body. For a publication, queue may be empty.
func NewView(queue string, h *Header, e *Entry) View {
	v := View{
		ID: h.ID, Origin: h.Origin, Queue: queue, Topic: h.Topic, Priority: int(h.Priority), Persistent: !h.Transient,
		PutAt: h.PutAt.UTC(), Size: h.Size, Attempts: e.Attempts, Key: h.Key, Name: h.Name, Type: h.Type,
		Producer: h.Producer, ReplyTo: h.ReplyTo, CorrelationID: h.CorrelationID, TTLSeconds: h.TTL.Seconds(),
		SenderID: h.SenderID,
	}
	if len(h.Fields) > 0 {
		v.Headers = make(map[string]string, len(h.Fields))
		for _, f := range h.Fields {
			v.Headers[f.Name] = f.Value
		}
	}
	switch h.Kind {
	case Group:
		v.Group = &GroupView{ID: h.ID, Count: h.Members}
	case File:
		v.File = &FileView{Name: h.Path, Size: h.Size}
		if h.Hash != (Hash{}) {
			v.File.BLAKE3 = h.Hash.String()
		}
	}
	if e.Dead != "" {
		v.Dead = &DeadView{Reason: e.Dead, Queue: e.For}
	}
	v.SetExact()
	return v
}

// SetBody shows body as text if it is UTF-8, and otherwise in base 64.
func (v *View) SetBody(body []byte) {
	if utf8.Valid(body) {
		v.Body = new(string(body))
	} else {
		v.BodyBase64 = body
	}
}
