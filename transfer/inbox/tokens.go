package inbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/postroad-mq/postroad/internal/folder"
)

// tokens names the parts of one inbox.
//
// A replica that has lost the lead may go on for a moment in the same folder, as when it was frozen. So its parts
// carry its turn, it never removes those of a later one, and its successor takes its parts away before judging them.
type tokens struct {
	owner string
	turn  uint64 // 0 on a node without replicas
}

func (t tokens) turnPrefix() string { return fmt.Sprintf("%s-turn%016x", t.owner, t.turn) }

func (t tokens) next() string {
	prefix := t.owner
	if t.turn > 0 {
		prefix = t.turnPrefix()
	}
	return prefix + "-" + strings.ToLower(rand.Text()[:16])
}

// isLeftover reports whether a part is this inbox's, and not a later leader's.
func (t tokens) isLeftover(token string) bool {
	own := t.turnPrefix()
	later := t.turn > 0 && strings.HasPrefix(token, t.owner+"-turn0") && len(token) > len(own) && token[:len(own)] > own
	return strings.HasPrefix(token, t.owner) && !later
}

// isUnplaced reports whether a part that the journal has never got its name, and sees to it that it never will.
func (t tokens) isUnplaced(part string) (bool, error) {
	if token, ok := folder.PartToken(filepath.Base(part)); ok && t.turn > 0 {
		taken := filepath.Join(filepath.Dir(part), folder.PartName(token+"-taken"))
		if err := os.Rename(part, taken); err != nil && !isAbsent(err) {
			return false, err
		}
		part = taken
	}
	_, err := os.Lstat(part)
	if isAbsent(err) {
		return false, nil
	}
	return err == nil, err
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}
