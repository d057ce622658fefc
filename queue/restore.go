package queue

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/postroad-mq/postroad/internal/archive"
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/store"
)

// Restore fills a node's empty data folder from an archive of that node. If it fails, the folder is empty again.
func Restore(r io.Reader, node *plan.Node) error {
	in := archive.NewReader(r)
	kind, payload, err := in.Next()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	first := binenc.NewReader(payload)
	switch format, owner := first.Uint(), string(first.Rest()); {
	case kind != nodeFrame || first.Err() != nil:
		return archive.ErrDamaged
	case format > datadir.Format:
		return fmt.Errorf("the archive has format %d, and this release reads up to format %d; restore it with the newer "+
			"release of postroad that wrote it", format, datadir.Format)
	case owner != node.Name:
		return fmt.Errorf("the archive is of node %q, not of %s; restore it as that node", owner, node.Name)
	}
	return datadir.Restore(node.DataDir, node.Name, func(dir *datadir.Dir) error {
		rs := restore{dir: dir}
		for {
			kind, payload, err := in.Next()
			if errors.Is(err, io.EOF) {
				return errors.Join(rs.closeFile(), rs.closeStore())
			} else if err == nil {
				err = rs.frame(kind, payload)
			}
			if err != nil {
				return errors.Join(err, rs.closeFile(), rs.closeStore())
			}
		}
	})
}

// A restore has the store and the file that the last frames named.
type restore struct {
	dir   *datadir.Dir
	spool string // of the unit
	store *store.Store
	file  *os.File
}

func (rs *restore) frame(kind byte, payload []byte) (err error) {
	switch {
	case kind == unitFrame:
		return rs.openStore(string(payload))
	case kind == keysFrame && rs.store != nil:
		return rs.store.Import(payload)
	case kind == fileFrame:
		return rs.openFile(string(payload))
	case kind == dataFrame && rs.file != nil:
		_, err = rs.file.Write(payload)
		return err
	}
	return archive.ErrDamaged
}

func (rs *restore) openStore(unit string) error {
	if err := errors.Join(names.Check("unit", unit), rs.closeStore()); err != nil {
		return err
	}
	dir := filepath.Join(rs.dir.UnitDir(unit), storeName)
	rs.spool = filepath.Join(rs.dir.UnitDir(unit), spoolName)
	err := durable.MkdirAll(dir, 0o700)
	if err == nil {
		rs.store, err = store.Open(dir, slog.New(slog.DiscardHandler), func(string) {}) // it is new
	}
	return err
}

func (rs *restore) openFile(name string) error {
	if err := rs.closeFile(); err != nil {
		return err
	}
	local, err := filepath.Localize(name)
	path := filepath.Join(rs.dir.Path, local)
	under := func(dir string) bool { return dir != "" && strings.HasPrefix(path, dir+string(filepath.Separator)) }
	if err != nil || !under(rs.spool) && !under(rs.dir.StateDir("")) {
		return fmt.Errorf("the archive names the file %q, which no backup holds: %w", name, archive.ErrDamaged)
	}
	err = durable.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		rs.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	return err
}

func (rs *restore) closeFile() error {
	f := rs.file
	rs.file = nil
	if f == nil {
		return nil
	}
	return errors.Join(f.Sync(), f.Close(), durable.SyncDir(filepath.Dir(f.Name())))
}

func (rs *restore) closeStore() error {
	s := rs.store
	rs.store = nil
	if s == nil {
		return nil
	}
	return errors.Join(s.Close(), s.Err())
}
