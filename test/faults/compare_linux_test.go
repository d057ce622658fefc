package faults

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeebo/blake3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/kv"
	"github.com/postroad-mq/postroad/internal/replica/data"
	"github.com/postroad-mq/postroad/internal/replica/raftlog"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/test/rig"
)

// An image is a copy of a stopped replica's folder.
type image struct {
	*site
	dir string
	log *raftlog.Log
}

// contents is a digest of each value and body of a replica, by its unit and key.
type contents map[string]string

// These stand in for a digest.
const (
	unreadable = "damaged"
	notSent    = "not sent yet" // the body of an entry that the replica's log lacks
)

// compareReplicas brings a copy of each stopped replica to the end of the newest log. They must then hold the same keys
// and bodies. Only one whose files were harmed may have damage, which must be recognisable.
func (r *run) compareReplicas() {
	var images []image
	for _, s := range r.group.sites {
		i := image{site: s, dir: r.network.Path("image", s.Replica)}
		r.copyFolder(s.data, i.dir)
		defer os.RemoveAll(i.dir)
		var err error
		i.log, err = raftlog.Open(filepath.Join(i.dir, "log"))
		rig.Must(r.t, err)
		defer i.log.Close()
		images = append(images, i)
	}
	newest := slices.MaxFunc(images, func(a, b image) int {
		return cmp.Or(cmp.Compare(termAt(a.log, a.log.Last()), termAt(b.log, b.log.Last())), cmp.Compare(a.log.Last(), b.log.Last()))
	})
	held, names := map[*site]contents{}, contents{}
	for _, i := range images {
		c, err := i.read(newest.log)
		if err != nil && r.group.isWeak(i.site) {
			r.t.Logf("replica %s has damage that it has not met yet, and is not compared: %v", i.Replica, err)
			continue
		}
		rig.Must(r.t, err)
		held[i.site] = c
		maps.Copy(names, c)
	}
	bodies := 0
	for name := range names {
		digests, differ := map[string]string{}, false
		for s, c := range held {
			if c[name] != notSent && (c[name] != unreadable || !r.group.isWeak(s)) {
				digests[s.Replica] = c[name]
				differ = differ || c[name] == unreadable
			}
		}
		if differ || len(slices.Compact(slices.Sorted(maps.Values(digests)))) > 1 {
			r.found = append(r.found, violation{unequal, fmt.Sprintf("%s is %q", name, digests)})
		}
		if strings.HasPrefix(name, "body") {
			bodies++
		}
	}
	r.t.Logf("%d replicas were compared at entry %d, with %d keys and %d bodies", len(held), newest.log.Last(), len(names)-bodies, bodies)
}

// termAt returns 0 for an entry that the log does not have.
func termAt(log *raftlog.Log, index uint64) uint64 {
	term, _ := log.Term(index)
	return term
}

// read applies the image's own log as far as that agrees with the newest, and the rest of the newest.
func (i image) read(newest *raftlog.Log) (contents, error) {
	var damage error
	d := data.New(data.Options{
		Dir: &datadir.Dir{Path: i.dir}, Applied: i.state().Flushed, Log: slog.New(slog.DiscardHandler),
		Copies: func(string) spool.Copies { return nil }, Damaged: func(text string) { damage = errors.New(text) },
	})
	defer d.Close()
	var entries []*pb.Entry
	awaited := map[data.Body]bool{}
	for index := d.Applied() + 1; index <= newest.Last(); index++ {
		from := newest
		if index < newest.First() || termAt(i.log, index) == termAt(newest, index) {
			from = i.log
		}
		e, err := from.Entry(index)
		if err != nil {
			return nil, err
		}
		for _, b := range data.BodiesOf(e) {
			awaited[b] = from != i.log
		}
		d.Hold(e)
		entries = append(entries, e)
	}
	if err := errors.Join(d.OpenStored(), damage); err != nil {
		return nil, err
	}
	for _, e := range entries {
		if err := d.Apply(e); err != nil {
			return nil, err
		}
	}
	c := contents{}
	for _, u := range d.Units() {
		if err := c.addUnit(u, awaited); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c contents) addUnit(u *data.Unit, awaited map[data.Body]bool) error {
	for from := ""; ; {
		keys, err := u.Keys(from)
		if err != nil || len(keys) == 0 {
			return err
		}
		from = keys[len(keys)-1] + "\x00"
		for _, key := range keys {
			name := fmt.Sprintf("key %q of unit %s", key, u.Name)
			value, err := u.Engine.Get(key)
			c[name] = fmt.Sprintf("%.8x", blake3.Sum256(value))
			if errors.Is(err, kv.ErrDamaged) {
				c[name] = unreadable
			} else if err != nil {
				return err
			}
			for _, b := range data.Claimed(u.Name, []kv.Change{kv.Set(key, value)}) {
				c[fmt.Sprintf("body %s of unit %s", b.Hash, u.Name)] = bodyDigest(u, b, awaited[b])
			}
		}
	}
}

func bodyDigest(u *data.Unit, b data.Body, awaited bool) string {
	body, err := os.ReadFile(u.Spool.Path(b.Hash))
	switch {
	case err == nil && blake3.Sum256(body) == b.Hash:
		return "sound"
	case awaited:
		return notSent
	}
	return unreadable
}
