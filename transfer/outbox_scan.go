package transfer

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/folder"
)

const (
	// maxOutboxFiles bounds what an outbox tracks at once. Further files are seen as those are sent.
	maxOutboxFiles = 100_000

	// These begin the tokens of a confirmed file and of its marker, while they are being removed.
	sentToken   = "sent-"
	markerToken = "ready-"
)

// scan brings o.files up to date. A folder that cannot be read is reported, and does not stop the others.
func (o *Outbox) scan(dir *folder.Folder) error {
	before := o.files
	o.files = make(map[string]*outgoing, len(before))
	return o.scanFolder(dir, ".", before)
}

func (o *Outbox) scanFolder(dir *folder.Folder, at string, before map[string]*outgoing) error {
	entries, err := dir.List(at)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	present := make(map[string]bool, len(entries))
	markers := map[string]string{} // that were set aside, by their file's token
	for _, entry := range entries {
		present[entry.Name()] = true
		token, _ := folder.PartToken(entry.Name())
		name := path.Join(at, entry.Name())
		if token, ok := strings.CutPrefix(token, sentToken); ok {
			err = cmp.Or(err, dir.RemoveAside(name, token, path.Join(at, "recovered")))
		} else if token, ok := strings.CutPrefix(token, markerToken); ok {
			markers[token] = name
		}
	}
	for _, entry := range entries {
		name := path.Join(at, entry.Name())
		switch {
		case o.ignores(entry.Name()):
		case entry.IsDir():
			err = cmp.Or(err, o.scanFolder(dir, name, before))
		case !entry.Type().IsRegular() || len(o.files) >= maxOutboxFiles:
		case o.ReadySuffix == "":
			o.track(entry, name, before)
		case present[entry.Name()+o.ReadySuffix] || len(markers) > 0:
			f := o.track(entry, name, before)
			if f == nil {
				continue
			}
			token := f.version.Token()
			f.marker = markers[token]
			if f.marker != "" {
				f.confirmed = true
				delete(markers, token)
			} else if present[entry.Name()+o.ReadySuffix] {
				f.marker = name + o.ReadySuffix
			}
		}
	}
	for _, marker := range markers {
		err = cmp.Or(err, dir.Remove(marker))
	}
	return err
}

// track notes a file, and keeps what is known of it unless it has changed. It returns nil if the file is gone.
func (o *Outbox) track(entry fs.DirEntry, name string, before map[string]*outgoing) *outgoing {
	info, err := entry.Info()
	if err != nil {
		return nil
	}
	f := before[name]
	if version := folder.VersionOf(info); f == nil || f.version != version {
		f = &outgoing{name: name, version: version, since: time.Now()}
	}
	o.files[name] = f
	return f
}

func (o *Outbox) ignores(name string) bool {
	_, temporary := folder.PartToken(name)
	return temporary || slices.ContainsFunc(o.Ignore, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // The network file's patterns are checked.
		return matched
	})
}
