package outbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/transfer/internal/problems"
)

// A scanner lists the files of an outbox. Its fields hold what the last scan found besides them.
type scanner struct {
	opts *Options

	failures  problems.Groups // entries that could not be read; they do not stop the others
	twins     twins
	leftovers []string // files that a removal had set aside when it was cut short
	markers   []string // the same for their ready markers
	stamps    []stamp
	foreign   []fs.FileInfo // folders that are not the outbox's, wherever they turn up
}

// scan calls found for each file that is the outbox's to send.
func (s *scanner) scan(dir *folder.Folder, found func(name string, v folder.Version)) error {
	*s = scanner{opts: s.opts, failures: problems.Groups{}, twins: newTwins()}
	top, err := os.Stat(s.opts.Dir)
	if err != nil {
		return err
	}
	// They are told by identity, as a symbolic link can hide from the network file's check that two paths overlap.
	for _, other := range s.opts.Foreign {
		info, err := os.Stat(other)
		if err == nil && os.SameFile(info, top) {
			return fmt.Errorf("it is the same folder as %s, which has another use", other)
		} else if err == nil {
			s.foreign = append(s.foreign, info)
		}
	}
	return s.scanFolder(dir, ".", top, found)
}

func (s *scanner) scanFolder(dir *folder.Folder, at string, info fs.FileInfo, found func(string, folder.Version)) error {
	s.stamps = append(s.stamps, newStamp(dir.Path(at), info))
	for entry, err := range dir.List(at) {
		if err != nil {
			return err
		}
		name := path.Join(at, entry.Name())
		if err := s.scanEntry(dir, name, entry, found); err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.failures.Add(name, err)
		}
	}
	return nil
}

func (s *scanner) scanEntry(dir *folder.Folder, name string, entry fs.DirEntry, found func(string, folder.Version)) error {
	token, temporary := folder.PartToken(entry.Name())
	switch {
	case strings.HasPrefix(token, sentToken):
		s.leftovers = append(s.leftovers, name)
		return nil
	case strings.HasPrefix(token, markerToken):
		s.markers = append(s.markers, name)
		return nil
	case temporary || !entry.IsDir() && !entry.Type().IsRegular():
		return nil
	case ignored(s.opts.Ignore, entry.Name()):
		s.twins.note(name)
		return nil
	}
	info, err := entry.Info()
	switch {
	case err != nil:
		return err
	case !info.IsDir():
		found(name, folder.VersionOf(info))
	case !s.isForeign(dir.Path(name), info):
		return s.scanFolder(dir, name, info, found)
	}
	return nil
}

// isForeign also goes by the path, for a folder that was made after the scan began.
func (s *scanner) isForeign(path string, info fs.FileInfo) bool {
	return slices.Contains(s.opts.Foreign, path) ||
		slices.ContainsFunc(s.foreign, func(other fs.FileInfo) bool { return os.SameFile(other, info) })
}
