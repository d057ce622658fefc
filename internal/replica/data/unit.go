package data

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/kv"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/spool"
)

// A Unit is the keys and bodies of one of the node's units.
type Unit struct {
	Name   string
	Engine *kv.Engine
	Spool  *spool.Spool
	Opened kv.Position // of the engine, when it was opened

	holds    *holds
	borrower atomic.Pointer[func(message.Hash) bool]
}

func (d *Data) openUnit(name string) (*Unit, error) {
	if err := names.Check("unit", name); err != nil {
		return nil, err
	}
	dir := filepath.Join(d.opts.Dir.UnitDir(name), datadir.StoreName)
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	engine, err := kv.Open(kv.Options{Dir: dir, Log: d.opts.Log, Damaged: d.opts.Damaged, Flushed: func(uint64) error { return nil }})
	if err != nil {
		return nil, fmt.Errorf("open the store in %s: %w", dir, err)
	}
	u := &Unit{Name: name, Engine: engine, Opened: engine.Position(), holds: &d.holds}
	u.Spool, err = spool.OpenWithCopies(filepath.Join(d.opts.Dir.UnitDir(name), datadir.SpoolName), u.keeps, d.opts.Copies(name))
	if err != nil {
		return nil, errors.Join(err, engine.Close())
	}
	return u, nil
}

// keeps asks in the order in which a claim on a body moves: from the leader's unit to the log, and on to a key.
func (u *Unit) keeps(hash message.Hash) bool {
	if referenced := u.borrower.Load(); referenced != nil && (*referenced)(hash) {
		return true
	}
	return u.Needs(hash)
}

// Needs reports whether an entry or a key refers to a body.
func (u *Unit) Needs(hash message.Hash) bool {
	return u.holds.has(Body{u.Name, hash}) || u.Claims(hash)
}

// Claims reports whether a stored key refers to a body. One that cannot be read does.
func (u *Unit) Claims(hash message.Hash) bool {
	value, err := u.Engine.Get(Body{Hash: hash}.key())
	return value != nil || err != nil || u.Engine.Err() != nil
}

// LendSpool keeps the bodies that referenced claims too, until giveBack is called.
func (u *Unit) LendSpool(referenced func(message.Hash) bool) (giveBack func()) {
	u.borrower.Store(&referenced)
	return func() {
		u.borrower.Store(nil)
		u.Spool.CollectAll() // those of transient messages, and of puts that were never proposed
	}
}

// maxPageKeys is the most keys that Keys returns.
const maxPageKeys = 4096

// Keys returns the next keys from the given one on, and none at the end.
func (u *Unit) Keys(from string) (keys []string, err error) {
	u.Engine.Scan("", max(from, "\x01"), func(key string) bool {
		if key[0] == 0xff { // the engine's own
			return false
		}
		keys = append(keys, key)
		return len(keys) < maxPageKeys
	})
	return keys, u.Engine.Err()
}

func (u *Unit) close() error {
	u.Spool.Close()
	return u.Engine.Close()
}
