// Package member is what a replica remembers of itself and its group, beside the log and the data.
package member

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/durable"
)

// ErrDamaged reports a replica that no longer has all that it has acknowledged. It must take no part until it has been
// replaced by a new member.
var ErrDamaged = errors.New("its data is damaged")

const format = 1

// State is the content of a File.
type State struct {
	Format int    `json:"format"`
	ID     uint64 `json:"id,string"`
	Roster Roster `json:"roster"`
	Term   uint64 `json:"term"`
	Vote   uint64 `json:"vote,string"`

	// Flushed is an entry up to which each of Units has everything in Badger. The log starts there, or earlier.
	Flushed uint64   `json:"flushed"`
	Units   []string `json:"units"`

	// Copying is how far a learner has come. It is nil once it has every key, some of them as of the entry CopiedAt.
	Copying  *Cursor `json:"copying,omitempty"`
	CopiedAt uint64  `json:"copied_at,omitempty"`

	ClockOffset time.Duration `json:"clock_offset,omitempty"` // from this machine's clock to the group's
	Damage      string        `json:"damage,omitempty"`       // why it takes no part
}

// A Cursor is a place among the keys of all units, in the order of their names.
type Cursor struct {
	Unit string `json:"unit"`
	Key  []byte `json:"key"`
}

// A File is a State on disk: a line of JSON, and a line with its checksum. It is safe for concurrent use.
type File struct {
	path    string
	writing sync.Mutex
	state   atomic.Pointer[State] // as it is on disk
}

func checksumLine(text []byte) []byte { return fmt.Appendf(nil, "%08x\n", crc32.ChecksumIEEE(text)) }

// Open reads a file. Its error matches fs.ErrNotExist for a replica that is in no group.
func Open(path string) (*File, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var s State
	text, sum, _ := bytes.Cut(content, []byte("\n"))
	if !bytes.Equal(sum, checksumLine(text)) {
		return nil, fmt.Errorf("%w: %s fails its checksum", ErrDamaged, path)
	}
	err = json.Unmarshal(text, &s) // it goes on past a field whose type has changed
	if s.Format > format {
		return nil, &NewerError{path}
	} else if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrDamaged, path, err)
	}
	f := &File{path: path}
	f.state.Store(&s)
	return f, nil
}

// A NewerError reports a file that a later release has written.
type NewerError struct{ Path string }

func (e *NewerError) Error() string {
	return e.Path + " has a newer format; run the release of postroad that wrote it"
}

// Create writes a file, in the place of any other.
func Create(path string, s State) (*File, error) {
	s.Format = format
	f := &File{path: path}
	return f, f.write(&s)
}

// State returns what is on disk. It does not wait for a write.
func (f *File) State() State { return *f.state.Load() }

// Update changes the state, and returns once that is synced. change must replace slices, not write into them.
func (f *File) Update(change func(*State)) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	s := f.State()
	change(&s)
	return f.write(&s)
}

func (f *File) write(s *State) error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	sum := checksumLine(text)
	if err := durable.WriteFile(f.path, append(append(text, '\n'), sum...), 0o600); err != nil {
		return err
	}
	f.state.Store(s)
	return nil
}

// Checkpointed records that units have the entries up to flushed, unless a later checkpoint is recorded already.
func (s *State) Checkpointed(flushed uint64, units []string) {
	if flushed >= s.Flushed {
		s.Flushed, s.Units = flushed, units
	}
}
