package replica

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/replica/data"
	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/raftlog"
)

func memberPath(dir *datadir.Dir) string { return filepath.Join(dir.Path, "member") }
func logPath(dir *datadir.Dir) string    { return filepath.Join(dir.Path, "log") }

// HasJoined reports whether a replica's folder belongs to a group.
func HasJoined(nodeDir, replica string) bool {
	_, err := os.Stat(memberPath(&datadir.Dir{Path: filepath.Join(nodeDir, replica)}))
	return !errors.Is(err, fs.ErrNotExist)
}

// begin makes a folder that of a member whose log starts at its roster's entry. The file comes last, and completes it.
func begin(dir *datadir.Dir, state member.State) (*member.File, error) {
	log, err := raftlog.Open(logPath(dir))
	if err != nil {
		return nil, err
	}
	if err := errors.Join(log.Restart(state.Roster.Index, state.Roster.Term), log.Close()); err != nil {
		return nil, err
	}
	return member.Create(memberPath(dir), state)
}

// erase empties a folder. If that is cut short, the missing log shows the rest to be damaged.
func erase(dir *datadir.Dir) error {
	if err := errors.Join(os.RemoveAll(logPath(dir)), durable.SyncDir(dir.Path)); err != nil {
		return err
	}
	if err := data.Erase(dir); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(memberPath(dir)), durable.SyncDir(dir.Path))
}
