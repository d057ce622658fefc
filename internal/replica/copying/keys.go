package copying

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/internal/kv"
	"github.com/postroad-mq/postroad/internal/replica/data"
	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/peers"
)

const (
	pageBytes = 2 << 20
	// maxLag is how long a request waits for the entry as of which it wants its answer.
	maxLag = time.Second
)

// A keysAnswer precedes a frame of changes.
type keysAnswer struct {
	Unit    string         `json:"unit"`
	Index   uint64         `json:"index"`             // no value is from a later entry
	Next    *member.Cursor `json:"next,omitempty"`    // of a page; nil after the last
	Damaged bool           `json:"damaged,omitempty"` // of a value
}

func (c *Copier) awaitApplied(ctx context.Context, index uint64) error {
	ctx, cancel := context.WithTimeout(ctx, maxLag)
	defer cancel()
	for !c.Whole() || c.data.Applied() < index {
		if !sleep(ctx, 2*time.Millisecond) {
			return fmt.Errorf("this replica does not have entry %d yet", index)
		}
	}
	return nil
}

func (c *Copier) sendKeys(conn *peers.Conn, answer keysAnswer, changes []kv.Change) error {
	answer.Index = c.data.Seen()
	if err := peers.Send(conn, answer); err != nil {
		return err
	}
	encoded := make([]byte, 0, kv.Batch{Changes: changes}.Size()+8*len(changes))
	for _, change := range changes {
		encoded = change.Append(encoded)
	}
	return conn.WriteFrame(encoded)
}

func (c *Copier) askKeys(ctx context.Context, name string, service peers.Service, r request) (keysAnswer, []kv.Change, error) {
	conn, err := c.ask(ctx, name, service, r)
	if err != nil {
		return keysAnswer{}, nil, err
	}
	defer conn.Close()
	answer, err := peers.Receive[keysAnswer](conn, peers.Timeout)
	if err != nil {
		return answer, nil, fmt.Errorf("replica %s: %w", name, err)
	}
	encoded, err := conn.ReadFrame(nil, peers.Timeout)
	if err != nil {
		return answer, nil, fmt.Errorf("replica %s: %w", name, err)
	}
	changes, err := kv.ParseChanges(encoded)
	return answer, changes, err
}

func (c *Copier) servePage(ctx context.Context, conn *peers.Conn, r request) error {
	if err := c.awaitApplied(ctx, r.Index); err != nil {
		return err
	}
	unit, changes, next, err := c.readPage(member.Cursor{Unit: r.Unit, Key: r.Key})
	if err != nil {
		return err
	}
	return c.sendKeys(conn, keysAnswer{Unit: unit, Next: next}, changes)
}

// readPage returns the next keys of one unit, and mends those that are damaged. next is nil at the end of all units.
func (c *Copier) readPage(at member.Cursor) (unit string, changes []kv.Change, next *member.Cursor, err error) {
	for _, u := range c.data.Units() {
		if u.Name < at.Unit {
			continue
		} else if u.Name > at.Unit {
			at.Key = nil
		}
		keys, err := u.Keys(string(at.Key))
		if err != nil {
			return "", nil, nil, err
		}
		for bytes := 0; len(keys) > 0 && bytes < pageBytes; keys = keys[1:] {
			change, err := c.read(u, keys[0])
			if err != nil {
				return "", nil, nil, err
			}
			changes, bytes = append(changes, change), bytes+len(change.Key)+len(change.Stored)
		}
		if len(changes) > 0 {
			return u.Name, changes, &member.Cursor{Unit: u.Name, Key: []byte(changes[len(changes)-1].Key + "\x00")}, nil
		}
	}
	return "", nil, nil, nil
}

// read returns a key as it is stored. One that is damaged on every voter stays recognisably so.
func (c *Copier) read(u *data.Unit, key string) (kv.Change, error) {
	value, err := u.Engine.Get(key)
	if errors.Is(err, kv.ErrDamaged) {
		value, err = c.Mend(u, key)
	}
	if errors.Is(err, kv.ErrDamaged) {
		return kv.Change{Key: key, Stored: []byte{0}}, nil
	}
	return changeOf(key, value), err
}

func changeOf(key string, value []byte) kv.Change {
	if value == nil {
		return kv.Change{Key: key}
	}
	return kv.Set(key, value)
}

func (c *Copier) serveValue(ctx context.Context, conn *peers.Conn, r request) error {
	if err := c.awaitApplied(ctx, r.Index); err != nil {
		return err
	}
	u, key := c.data.Find(r.Unit), string(r.Key)
	if u == nil {
		return fmt.Errorf("this replica has no unit %q", r.Unit)
	}
	value, err := u.Engine.Get(key)
	if errors.Is(err, kv.ErrDamaged) {
		return c.sendKeys(conn, keysAnswer{Damaged: true}, nil)
	} else if err != nil {
		return err
	}
	return c.sendKeys(conn, keysAnswer{}, []kv.Change{changeOf(key, value)})
}

// Mend replaces a damaged value with another voter's, and returns it. The error matches kv.ErrDamaged only if every
// voter has answered that its own is damaged too.
func (c *Copier) Mend(u *data.Unit, key string) ([]byte, error) {
	mended := false
	err := c.data.Import(func(applied uint64) (string, []kv.Change, error) {
		var unknown error
		for _, name := range c.sources("") {
			answer, changes, err := c.askKeys(c.ctx, name, valueService, request{Unit: u.Name, Key: []byte(key), Index: applied})
			if err != nil {
				unknown = fmt.Errorf("a value is damaged here, and another copy cannot be had now: %w", err)
			} else if !answer.Damaged {
				mended = true
				return u.Name, changes, nil
			}
		}
		return "", nil, unknown
	})
	if err != nil {
		return nil, err
	}
	if mended {
		c.mended.Add(1)
		c.log.Warn("a damaged value has been mended from another replica; check the disk", "unit", u.Name, "key", fmt.Sprintf("%q", key))
	}
	return u.Engine.Get(key)
}
