package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/postroad-mq/postroad/internal/message"
)

const (
	maxNameBytes      = 255 // of one level, on the usual file systems
	maxExtensionBytes = 32
	// maxClaims bounds how often another program may take a free name first.
	maxClaims = 100
)

// CheckName refuses, with ErrName, a relative path that can land in no folder.
func CheckName(name string) error {
	if err := message.CheckPath(name); err != nil {
		return fmt.Errorf("%w: %w", ErrName, err)
	}
	if !filepath.IsLocal(filepath.FromSlash(name)) {
		return fmt.Errorf("%w: %q is reserved on this system", ErrName, name)
	}
	if runtime.GOOS == "windows" && slices.ContainsFunc(strings.Split(name, "/"), tooLongForWindows) {
		return fmt.Errorf("%w: %q is too long for this system", ErrName, name)
	}
	if _, ok := PartToken(path.Base(name)); ok {
		return fmt.Errorf("%w: %q is the form of Postroad's temporary names", ErrName, name)
	}
	return nil
}

// claim calls take with name and then, while take finds them taken, with numbered names.
func (f *Folder) claim(name string, take func(string) error) (string, error) {
	free := name
	for range maxClaims {
		if err := take(free); !errors.Is(err, fs.ErrExist) {
			return free, err
		}
		free = f.nextFree(name)
	}
	return "", fs.ErrExist
}

// FreeName returns the name that Part.Place would give now.
func (f *Folder) FreeName(name string) string {
	if _, err := f.root.Lstat(name); err != nil {
		return name
	}
	return f.nextFree(name)
}

// renameIfFree is renameNew for systems that cannot check and rename in one step.
func renameIfFree(fromRoot *os.Root, from string, toRoot *os.Root, to string) error {
	if _, err := toRoot.Lstat(to); err == nil {
		return fs.ErrExist
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if fromRoot == toRoot {
		return toRoot.Rename(from, to)
	}
	return os.Rename(filepath.Join(fromRoot.Name(), from), filepath.Join(toRoot.Name(), to))
}

// nextFree bisects for the end of the taken numbers, so that a folder with thousands of one name stays quick.
func (f *Folder) nextFree(name string) string {
	isTaken := func(n int) bool {
		_, err := f.root.Lstat(numbered(name, n))
		return err == nil
	}
	taken, free := 0, 1
	for free < 1<<30 && isTaken(free) {
		taken, free = free, free*2
	}
	for free-taken > 1 {
		if middle := (taken + free) / 2; isTaken(middle) {
			taken = middle
		} else {
			free = middle
		}
	}
	return numbered(name, free)
}

// numbered turns report.csv into report.N.csv, and shortens the stem by whole characters where it must.
func numbered(name string, n int) string {
	dir, base := path.Split(name)
	extension := path.Ext(base)
	if extension == base || len(extension) > maxExtensionBytes {
		extension = ""
	}
	stem := strings.TrimSuffix(base, extension)
	if extension != "" && len(stem) > len(".tar") && strings.HasSuffix(stem, ".tar") {
		stem, extension = strings.TrimSuffix(stem, ".tar"), ".tar"+extension
	}
	tail := "." + strconv.Itoa(n) + extension
	for len(stem)+len(tail) > maxNameBytes {
		_, size := utf8.DecodeLastRuneInString(stem)
		stem = stem[:len(stem)-size]
	}
	return dir + stem + tail
}

// MatchesAny reports whether one level of a path matches any of the path.Match patterns.
func MatchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, err := path.Match(pattern, name)
		return matched && err == nil
	})
}
