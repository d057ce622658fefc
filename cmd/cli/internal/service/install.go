package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kardianos/service"

	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
)

// A system is what differs between Linux and Windows.
type system interface {
	// siteDir is where the bundle is unpacked, and so where relative paths start.
	siteDir() string
	// checkPath refuses a path outside siteDir that the service could not use.
	checkPath(path string) error
	// makeAccount makes sure that the service's account exists.
	makeAccount() error
	// setAccess gives a file or folder to the service.
	setAccess(path string, a access) error
	// admit lets the service use a folder that was there before, or returns advice on how to.
	admit(dir string) (advice string, err error)
	// programPath is where the service finds the binary that is now at self.
	programPath(self string) string
	// complete adds the system's own settings. writable are the paths outside siteDir that the node writes to.
	complete(c *service.Config, writable []string)
}

// An access says who may use something, besides the service and administrators.
type access int

const (
	private  access = iota // no one, nor anything in it
	listable               // applications may look into the folder
	shared                 // applications may add and remove files
)

// A site is a bundle that has been unpacked.
type site struct {
	dir     string
	network *plan.Network
	node    *plan.Node
}

// An allowance holds the flags that are passed on to `run`.
type allowance struct{ dirs, exec []string }

// install changes nothing until it has checked the bundle.
func install(ctx context.Context, tty *terminal.Terminal, bundlePath string, allowed allowance, member membership) (*site, error) {
	b, err := readBundle(bundlePath)
	if err != nil {
		return nil, exit.With(exit.Usage, err)
	}
	sys, err := thisSystem()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(makeAbsolute(allowed.dirs), makeAbsolute(allowed.exec)); err != nil {
		return nil, err
	}
	if err := check(sys, b, allowed, member); err != nil {
		return nil, exit.With(exit.Usage, err)
	}
	if err := sys.makeAccount(); err != nil {
		return nil, err
	}
	if err := unregister(); err != nil && !errors.Is(err, service.ErrNotInstalled) {
		return nil, err
	}
	s, err := unpack(sys, b)
	if err != nil {
		return nil, err
	}
	if err := member.found(ctx, tty, s); err != nil {
		return nil, err
	}
	if err := sys.setAccess(s.node.DataDir, private); err != nil { // again, for what founding has written
		return nil, err
	}
	for _, dir := range slices.Concat(s.folders(), allowed.dirs) {
		if err := s.shareFolder(tty, sys, dir); err != nil {
			return nil, err
		}
	}
	return s, s.register(sys, allowed, member)
}

func makeAbsolute(dirs []string) (err error) {
	for i, dir := range dirs {
		if dir == "" {
			return exit.Usagef("--allow-dir and --allow-exec need the path of a folder")
		}
		dirs[i], err = filepath.Abs(dir)
		if err != nil {
			return err
		}
	}
	return nil
}

// check tries the bundle out in a temporary folder.
func check(sys system, b *bundle, allowed allowance, member membership) error {
	dir, err := os.MkdirTemp("", "postroad-bundle")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := b.unpack(dir, func(string) error { return nil }); err != nil {
		return err
	}
	s, err := b.load(dir)
	if err != nil {
		return err
	}
	for _, path := range slices.Concat(s.writableOutside(allowed), allowed.exec, []string{filepath.Join(sys.siteDir(), b.networkFile)}) {
		if err := sys.checkPath(path); err != nil {
			return err
		}
	}
	if err := member.check(s.node); err != nil {
		return err
	}
	return s.checkReplaces(filepath.Join(sys.siteDir(), b.networkFile))
}

// checkReplaces refuses to turn a running service into another node. Its messages would stay behind, and the files in its
// outboxes would leave under the other's name.
func (s *site) checkReplaces(installedFile string) error {
	loaded, unreadable := config.Load(installedFile)
	installed := plan.Open(loaded)
	if unreadable == nil && isRunning() && (installed.Name != s.network.Name || !hasKey(installed.Node(s.node.Name))) {
		return fmt.Errorf("the bundle is for node %s of %s, and the service here runs another node; "+
			"if that is meant, let its queues empty and run `postroad service remove` first", s.node.Name, s.network.Name)
	}
	return nil
}

func hasKey(node *plan.Node) bool {
	if node == nil {
		return false
	}
	_, _, key := pki.Files(node)
	_, err := os.Stat(key)
	return err == nil
}

// unpack puts the bundle in its place, and makes the data folder.
func unpack(sys system, b *bundle) (*site, error) {
	dir := sys.siteDir()
	if err := durable.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	if err := sys.setAccess(dir, listable); err != nil {
		return nil, err
	}
	if err := b.unpack(dir, func(path string) error { return sys.setAccess(path, private) }); err != nil {
		return nil, err
	}
	s, err := b.load(dir)
	if err != nil {
		return nil, err
	}
	if err := s.makeFolder(sys, s.node.DataDir); err != nil {
		return nil, err
	}
	return s, sys.setAccess(s.node.DataDir, private)
}

// folders returns the node's inboxes, outboxes and archives.
func (s *site) folders() (dirs []string) {
	for _, q := range s.node.Queues {
		if q.Inbox != nil {
			dirs = append(dirs, q.Inbox.Dir)
		}
	}
	for _, o := range s.node.Outboxes() {
		dirs = append(dirs, o.Dir)
		if o.Archive != "" {
			dirs = append(dirs, o.Archive)
		}
	}
	slices.Sort(dirs) // so that a folder comes before those in it
	return slices.Compact(dirs)
}

func (s *site) writableOutside(allowed allowance) []string {
	all := slices.Concat([]string{s.node.DataDir}, s.folders(), allowed.dirs)
	return slices.DeleteFunc(all, func(path string) bool { return folder.Within(path, s.dir) })
}

// makeFolder makes dir and those above it. Within the site's folder they become the service's.
func (s *site) makeFolder(sys system, dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || filepath.Dir(dir) == dir {
		return err
	}
	if err := s.makeFolder(sys, filepath.Dir(dir)); err != nil {
		return err
	}
	if err := durable.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if folder.Within(dir, s.dir) {
		return sys.setAccess(dir, listable)
	}
	return os.Chmod(dir, 0o755) // whatever the umask
}

// shareFolder makes a folder for applications. One that exists keeps its owner.
func (s *site) shareFolder(tty *terminal.Terminal, sys system, dir string) error {
	if _, err := os.Stat(dir); err == nil {
		advice, err := sys.admit(dir)
		if advice != "" {
			tty.Notef("%s", advice)
		}
		return err
	}
	if err := s.makeFolder(sys, dir); err != nil {
		return err
	}
	return sys.setAccess(dir, shared)
}

// register starts the service, now and at every boot.
func (s *site) register(sys system, allowed allowance, member membership) error {
	program, err := placeProgram(sys)
	if err != nil {
		return fmt.Errorf("copy the program: %w", err)
	}
	c := &service.Config{
		Name: serviceName, DisplayName: "Postroad", Description: "Postroad node " + s.node.Name,
		Executable: program, Arguments: []string{"run", "-c", s.network.File, "--node", s.node.Name},
	}
	if member.replica != "" {
		c.Arguments = append(c.Arguments, "--replica", member.replica)
	}
	for _, dir := range allowed.dirs {
		c.Arguments = append(c.Arguments, "--allow-dir", dir)
	}
	for _, dir := range allowed.exec {
		c.Arguments = append(c.Arguments, "--allow-exec", dir)
	}
	sys.complete(c, s.writableOutside(allowed))
	registered, err := service.New(nil, c)
	if err != nil {
		return err
	}
	if err := registered.Install(); err != nil {
		return fmt.Errorf("register the service: %w", err)
	}
	if err := registered.Start(); err != nil {
		return fmt.Errorf("the service is installed, but did not start (%w); the reason is in %s", err, logPlace)
	}
	return nil
}

// placeProgram copies this binary to where only administrators can change it, unless it is there.
func placeProgram(sys system) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	program := sys.programPath(self)
	if folder.Within(self, program) {
		return program, nil
	}
	content, err := os.ReadFile(self)
	if err != nil {
		return "", err
	}
	if err := durable.MkdirAll(filepath.Dir(program), 0o755); err != nil {
		return "", err
	}
	if err := durable.WriteFile(program, content, 0o755); err != nil {
		return "", err
	}
	return program, os.Chmod(program, 0o755) // whatever the umask
}
