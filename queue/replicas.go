package queue

import (
	"path/filepath"
	"time"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/internal/store"
)

// Replicas lends a unit the store and the spool that its replica keeps open whether it leads or not.
type Replicas interface {
	Store(unit string) (*store.Store, error)
	// Spool keeps the bodies that referenced claims too, until giveBack is called.
	Spool(unit string, referenced func(message.Hash) bool) (s *spool.Spool, giveBack func(), err error)
	// Now returns a time on which the replicas agree, however their machines' clocks differ.
	Now() time.Time
}

func (o *Options) openStore() (*store.Store, error) {
	if o.Replicas != nil {
		return o.Replicas.Store(o.Name)
	}
	dir := filepath.Join(o.Dir, storeName)
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return store.Open(dir, o.Log, o.reportDamage)
}

func (o *Options) openSpool(referenced func(message.Hash) bool) (s *spool.Spool, closeSpool func(), err error) {
	if o.Replicas != nil {
		return o.Replicas.Spool(o.Name, referenced)
	}
	s, err = spool.Open(filepath.Join(o.Dir, spoolName), referenced)
	return s, s.Close, err
}

// downtimeClock returns the clock that measures how long the unit was closed.
func (o *Options) downtimeClock() func() time.Time {
	if o.Replicas != nil {
		return o.Replicas.Now
	}
	return o.Wall
}

// AskReplicas has done called once a majority has shown that this replica still leads. It reports false, and does not
// call done, if the unit has no replicas or is out of service.
func (u *Unit) AskReplicas(done func(error)) bool {
	return u.opts.Replicas != nil && u.Update(func(*Tx) error { return nil }, done) == nil
}

// mendBody returns an error if a message must be sent again, because only this replica's copy of its body was at fault.
func (f *Flow) mendBody(seq uint64) error {
	u := f.Unit()
	if u.opts.Replicas == nil {
		return nil
	}
	var h message.Header
	u.whileOpen(func() {
		if r := f.lane.at(seq); r.ok() {
			r.header(&h)
		}
	})
	if !h.Spooled {
		return nil
	}
	mended, err := u.spool.Mend(h.Hash, h.Size)
	switch {
	case err != nil:
		return fault.New(fault.Internal, "the body of message %s cannot be checked: %v", h.ID, err)
	case mended:
		return fault.New(fault.Internal, "the body of message %s was damaged, and another replica has replaced it", h.ID)
	}
	return nil
}
