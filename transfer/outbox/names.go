package outbox

import (
	"path"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/folder"
)

// systemNames are what file systems and storage servers keep in a folder for themselves. Like the patterns below,
// they are in lower case and match in any case.
var systemNames = []string{
	"lost+found", ".snapshot", ".snapshots", "~snapshot", ".zfs", ".nfs*", ".fuse_hidden*", ".smbdelete*", ".trash-*", ".trashes",
	".fseventsd", ".spotlight-v100", "system volume information", "$recycle.bin", "@eadir", "#recycle", "#snapshot", "@recycle",
}

// temporaryNames are what programs call a file until it is whole, or keep beside one that they work on. Those that
// the default of `ignore` covers are not repeated here.
var temporaryNames = []string{
	"*.crdownload", "*.opdownload", "*.download", "*.partial", "*.crswap", // browsers
	"*.filepart", "*._copying_", "~syncthing~*", "*.!sync", "*.!qb", "*.!ut", "*.aria2", "*.lftp-pget-status", // copy tools
	"~$*", ".~lock.*#", "*.laccdb", "*.swp", "*~", "#*#", // office programs and editors
	"thumbs.db", "desktop.ini", ".ds_store", // file managers
}

// progressSuffixes end the twin that a tool keeps while it writes a file under its final name.
var progressSuffixes = []string{".aria2", ".lftp-pget-status"}

// ignored reports whether a file or subfolder is left alone. An empty `ignore` asks for every file of the user's.
func ignored(patterns []string, name string) bool {
	lower := strings.ToLower(name)
	switch {
	case folder.MatchesAny(systemNames, lower):
		return true
	case len(patterns) == 0:
		return false
	}
	return folder.MatchesAny(temporaryNames, lower) || folder.MatchesAny(patterns, name) ||
		strings.HasSuffix(lower, ".tmp") && slices.Contains(patterns, "*.tmp") // Windows programs also write .TMP
}

// twins collects the files that an ignored name beside them shows to be incomplete, by their paths in the outbox.
type twins struct {
	inProgress map[string]bool
	// Firefox holds NAME.EXT with an empty file, while it fills NAME.EXT.part or NAME.RANDOM.EXT.part.
	partStems map[string]bool
}

func newTwins() twins { return twins{map[string]bool{}, map[string]bool{}} }

func (t twins) note(ignoredName string) {
	for _, suffix := range progressSuffixes {
		if name, ok := strings.CutSuffix(ignoredName, suffix); ok && len(t.inProgress) < maxFiles {
			t.inProgress[name] = true
		}
	}
	if strings.HasSuffix(ignoredName, ".part") && len(t.partStems) < maxFiles {
		t.partStems[stem(ignoredName)] = true
	}
}

func (t twins) unfinished(f *file) bool {
	return t.inProgress[f.name] || f.version.Size == 0 && t.partStems[stem(f.name)]
}

// stem returns a path up to the first dot of its last level.
func stem(name string) string {
	dir, base := path.Split(name)
	before, _, _ := strings.Cut(base, ".")
	return dir + before
}
