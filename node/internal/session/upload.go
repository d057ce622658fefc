package session

import (
	"crypto/rand"
	"errors"
	"sync"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/queue"
)

const (
	maxUploads = 1024     // open at once in one session
	reserveBy  = 16 << 20 // an upload of unknown size reserves this much at a time
)

var errMismatch = fault.New(fault.Conflict, "the body does not match the hash that came with it").
	WithRemedy("if the source changed while it was read, put it again")

// An Upload is a body on its way into the spool. Write it from Offset on, and then name it in a Put.
type Upload struct {
	session *Session
	target
	header message.Header
	name   string // in Service.uploads; empty if it cannot be resumed
	size   int64
	part   *spool.Part
	closed func() // gives back the descriptor of part

	mu       sync.Mutex // guards the fields below; taken before a unit's lock
	offset   int64
	reserved int64 // the offset up to which there is room
	room     []*queue.Reservation
	pin      *spool.Pin
	ended    bool
}

// Upload starts or resumes a large body. A second upload with the same token takes over from the first.
func (s *Session) Upload(r UploadRequest) (*Upload, error) {
	v := s.service.router.View()
	r.Header.Topic, r.Header.Size = r.Topic, max(r.Size, 0)
	t, err := s.target(v, r.To, &r.Header)
	if err == nil {
		err = v.CheckSize(&r.Header)
	}
	if err != nil {
		return nil, err
	}
	closed, err := s.takeDescriptor()
	if err != nil {
		return nil, err
	}
	u := &Upload{closed: closed, session: s, target: t, header: r.Header, size: r.Size}
	if r.Token != "" {
		u.name = s.user + "/" + r.Token
	}
	if err := u.open(); err != nil {
		closed()
		return nil, err
	}
	u.mu.Lock()
	err = u.reserve(r.Header.Size)
	u.mu.Unlock()
	if err != nil {
		u.suspend()
		return nil, err
	}
	return u, nil
}

func (u *Upload) open() (err error) {
	s, partName := u.session, u.name
	if partName == "" {
		partName = rand.Text()
	}
	s.service.mu.Lock()
	earlier := s.service.uploads[u.name]
	s.service.mu.Unlock()
	if earlier != nil {
		earlier.suspend() // its connection is probably dead, and has not been noticed yet
	}
	u.part, err = u.unit.Spool().Part(spool.Client, partName)
	if err != nil {
		return fault.New(fault.Conflict, "the upload cannot start: %v", err).WithRemedy("try again")
	}
	u.offset = u.part.Have().Prefix()
	if u.size >= 0 && u.offset > u.size {
		u.part.Discard()
		return errMismatch
	}
	u.reserved = u.offset

	s.mu.Lock()
	if s.closed {
		err = errSessionClosed
	} else if len(s.uploads) >= maxUploads {
		err = fault.New(fault.Full, "one connection may have %d uploads open", maxUploads).
			WithRemedy("finish some first")
	} else {
		s.uploads[u] = struct{}{}
	}
	s.mu.Unlock()
	if err != nil {
		u.part.Suspend()
	} else if u.name != "" {
		s.service.mu.Lock()
		defer s.service.mu.Unlock()
		s.service.uploads[u.name] = u
	}
	return err
}

// reserve holds disk for the body up to end. It also refuses now what the queue would refuse at the end.
func (u *Upload) reserve(end int64) error {
	if u.ended { // taken over as soon as it was open, so nothing would give the room back
		return errUploadEnded
	}
	return u.unit.Update(func(tx *queue.Tx) error {
		q := tx.Queue(PreparedQueue) // stands in for a queue that is not chosen yet
		if u.to.Cluster == nil {
			var err error
			q, err = u.place(u.session.service.router, tx, &u.header, queue.Load{Disk: max(end-u.reserved, 0)})
			if err != nil {
				return err
			}
		}
		// The repeat of a put with its own id is confirmed even by a full queue.
		if u.header.ID == "" {
			if err := tx.Admit(q, queue.Load{Messages: u.header.Count(), Bytes: u.header.Size}, queue.StepPut); err != nil {
				return err
			}
		}
		room, err := tx.Reserve(q, queue.Load{Disk: max(end-u.reserved, 0)}, queue.StepPut)
		if err == nil {
			u.room, u.reserved = append(u.room, room), max(end, u.reserved)
		}
		return err
	}, nil)
}

// Offset returns how many bytes the node has.
func (u *Upload) Offset() int64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.offset
}

var errUploadEnded = fault.New(fault.Conflict, "the upload has ended or was taken over by another put of the same file")

// Write appends to the body.
func (u *Upload) Write(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	end := u.offset + int64(len(p))
	switch {
	case u.ended || u.pin != nil:
		return 0, errUploadEnded
	case u.size >= 0 && end > u.size:
		return 0, fault.New(fault.Invalid, "the body is longer than the %d bytes that were declared", u.size)
	case u.size < 0:
		u.header.Size = end
		if err := u.session.service.router.View().CheckSize(&u.header); err != nil {
			return 0, err
		}
	}
	// The second try is for a unit with less room than a whole step.
	if end > u.reserved && u.reserve(end+reserveBy) != nil {
		if err := u.reserve(end); err != nil {
			return 0, err
		}
	}
	n, err := u.part.WriteAt(p, u.offset)
	u.offset += int64(n)
	if err != nil {
		return n, errSpool(err)
	}
	return n, nil
}

func errSpool(err error) error {
	return fault.New(fault.Full, "the node cannot write the body to its spool: %v", err).
		WithRemedy("check its disk")
}

// finish syncs the body, and pins it until the upload ends.
func (u *Upload) finish(unit *queue.Unit, want message.Hash) (hash message.Hash, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case u.ended || u.pin != nil:
		return hash, errUploadEnded
	case unit != u.unit:
		return hash, fault.New(fault.Invalid, "the upload was started for %s", u.target.name()).
			WithRemedy("name the same destination in the put")
	case u.size >= 0 && u.offset != u.size:
		return hash, fault.New(fault.Invalid, "the body ended after %d of its %d bytes", u.offset, u.size).
			WithRemedy("put it again")
	}
	u.pin, err = u.part.Finish(u.offset, want)
	if errors.Is(err, spool.ErrMismatch) {
		return hash, errMismatch
	} else if err != nil {
		return hash, errSpool(err)
	}
	return u.pin.Hash, nil
}

// releaseRoom hands the reserved room to the put. After finish, only the put touches the upload.
func (u *Upload) releaseRoom(tx *queue.Tx) {
	for _, room := range u.room {
		tx.Release(room)
	}
}

// Abort discards the upload.
func (u *Upload) Abort() { u.end(true) }

// suspend keeps what a later upload with the same token can use. It leaves alone a body that a put is storing.
func (u *Upload) suspend() { u.end(false) }

func (u *Upload) end(abort bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.ended || u.pin != nil && !abort {
		return
	}
	u.ended = true
	if abort || u.name == "" {
		u.part.Discard()
	} else {
		u.part.Suspend()
	}
	u.closed()
	u.pin.Release()
	for _, room := range u.room {
		room.Cancel()
	}
	s := u.session
	s.mu.Lock()
	delete(s.uploads, u)
	s.mu.Unlock()
	s.service.mu.Lock()
	defer s.service.mu.Unlock()
	if s.service.uploads[u.name] == u {
		delete(s.service.uploads, u.name)
	}
}
