//go:build linux

// Package folders tests inboxes and outboxes on the built binary.
package folders

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) {
	rig.OwnMounts()
	rig.Main(m)
}

// A site is one node, hq, and the folder that it runs in.
type site struct {
	*rig.Node
	t       *testing.T
	network *rig.Network
}

// newSite makes the test parallel. keys are those of the node, and rest is the end of the network file.
func newSite(t *testing.T, keys string, rest ...string) site {
	t.Parallel()
	network := rig.New(t, "network: acme\nnodes:\n  hq: {client: $hq, "+keys+"}\n"+strings.Join(rest, "\n"))
	return site{network.Node("hq"), t, network}
}

// bindByPermissions makes the node run a binary without root's right to ignore permissions.
func (s site) bindByPermissions(binary string) {
	s.Binary = binary
	if os.Geteuid() != 0 {
		return
	}
	rig.Needs(s.t, "setpriv", "setpriv", "--bounding-set=-all", "--inh-caps=-all", "true")
	s.Binary = s.script("unprivileged", fmt.Sprintf("exec setpriv --bounding-set=-all --inh-caps=-all %q \"$@\"", binary))
}

func (s site) path(name string) string { return s.network.Path(name) }

func (s site) script(name, text string) string {
	s.write(name, "#!/bin/sh\n"+text+"\n")
	s.chmod(name, 0o755)
	return s.path(name)
}

func (s site) write(name, content string) {
	s.t.Helper()
	rig.Must(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o777))
	rig.Must(s.t, os.WriteFile(s.path(name), []byte(content), 0o666))
}

// drop makes a file appear whole, with a modification time so many seconds into a day long ago, as cp -p and mv would.
func (s site) drop(name, content string, second int) {
	s.t.Helper()
	s.write("dropping", content)
	rig.Must(s.t, os.Chtimes(s.path("dropping"), time.Time{}, time.Unix(1e9+int64(second), 0)))
	rig.Must(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o777))
	s.rename("dropping", name)
}

func (s site) rename(from, to string) {
	s.t.Helper()
	rig.Must(s.t, os.Rename(s.path(from), s.path(to)))
}

func (s site) chmod(name string, mode fs.FileMode) {
	s.t.Helper()
	rig.Must(s.t, os.Chmod(s.path(name), mode))
}

type files = map[string]string

// read returns every file below a folder, hidden ones too.
func (s site) read(dir string) (files, error) {
	found, top := files{}, s.path(dir)
	return found, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		found[path[len(top)+1:]] = string(content)
		return err
	})
}

// await waits until a folder holds exactly these files.
func (s site) await(dir string, want files) {
	s.t.Helper()
	rig.Until(s.t, func() error {
		got, err := s.read(dir)
		if err == nil && !maps.Equal(got, want) {
			return fmt.Errorf("%s holds %.60q; want %.60q", dir, got, want)
		}
		return err
	})
}

// awaitProblems waits until status mentions each part or, with none given, has no problem.
func (s site) awaitProblems(parts ...string) {
	s.t.Helper()
	rig.Until(s.t, func() error {
		text := ""
		for _, p := range s.Status().Problems {
			text += p.What + "\n"
		}
		for _, part := range parts {
			if !strings.Contains(text, part) {
				return fmt.Errorf("%q is missing from the problems: %s", part, text)
			}
		}
		if len(parts) == 0 && text != "" {
			return errors.New(text)
		}
		return nil
	})
}

// wantQueued waits until a queue holds these files, in this order.
func (s site) wantQueued(queue string, names ...string) {
	s.t.Helper()
	s.AwaitDepth(queue, len(names))
	rig.SameLines(s.t, s.Run("get", queue, "--all", "--peek").Lines(), names)
}
