package rollout

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/plan"
)

// Site is what the people at a site let a pushed file use, beyond what their own file names.
type Site struct {
	dirs     []string // folders may lie below these, as well as beside the network file and the data
	execDirs []string // programs must lie below these
}

// NewSite takes the folders of `run --allow-dir` and `--allow-exec`.
func NewSite(dirs, execDirs []string) (Site, error) {
	site := Site{slices.Clone(dirs), slices.Clone(execDirs)}
	for _, list := range [][]string{site.dirs, site.execDirs} {
		for i, dir := range list {
			absolute, err := filepath.Abs(dir)
			if err != nil || dir == "" {
				return Site{}, fault.New(fault.Invalid, "%q is not a folder to allow", dir).WithRemedy("give its path")
			}
			list[i] = absolute
		}
	}
	return site, nil
}

// check refuses a pushed file that would reach further into the machine than the site allows. Paths are compared
// after following symbolic links.
func (site Site) check(own, pushed *plan.Network, self string) error {
	was, now := own.Node(self), pushed.Node(self)
	var newPrograms []string
	for _, command := range commands(now) {
		if slices.ContainsFunc(commands(was), func(c []string) bool { return slices.Equal(c, command) }) {
			continue
		}
		if !filepath.IsAbs(command[0]) || !belowAny(command[0], site.execDirs) {
			return fault.New(fault.Denied, "the site does not allow the program %s", command[0]).
				WithRemedy("name it by its path, and start the node with --allow-exec and the folder that holds it")
		}
		newPrograms = append(newPrograms, command[0])
	}
	allowed := append([]string{filepath.Dir(own.File), filepath.Dir(was.DataDir)}, site.dirs...)
	protected := site.protected(own, was, now)
	for _, use := range folders(now) {
		keepOut := protected
		if slices.Contains(folders(was), use) {
			keepOut = newPrograms
		} else if !belowAny(use.dir, allowed) {
			return fault.New(fault.Denied, "the site does not allow the folder %s", use.dir).
				WithRemedy("use one beside the network file or the data, or start the node with --allow-dir")
		}
		for _, path := range keepOut {
			if below(path, use.dir) || below(use.dir, path) {
				return fault.New(fault.Denied, "the folder %s overlaps %s, which files must not reach", use.dir, path).
					WithRemedy("use a folder of its own")
			}
		}
	}
	return nil
}

// protected returns the paths that no pushed folder may hold or lie in.
func (site Site) protected(own *plan.Network, was, now *plan.Node) []string {
	paths := append([]string{own.File, own.PKIDir, was.PKIDir, was.DataDir}, site.execDirs...)
	if binary, err := os.Executable(); err == nil {
		paths = append(paths, binary)
	}
	for _, node := range []*plan.Node{was, now} {
		if node.TLS != nil && node.TLS.Cert != "" {
			paths = append(paths, node.TLS.Cert, node.TLS.Key)
		}
		for _, command := range commands(node) {
			if filepath.IsAbs(command[0]) {
				paths = append(paths, command[0])
			}
		}
	}
	return paths
}

// A folderUse is a folder with what is done to it. A site that lets files land in a folder has not let them be taken.
type folderUse struct{ kind, dir string }

func folders(node *plan.Node) (all []folderUse) {
	for _, q := range node.Queues {
		if q.Inbox != nil {
			all = append(all, folderUse{"inbox", q.Inbox.Dir})
		}
	}
	for _, o := range node.Outboxes() {
		all = append(all, folderUse{"outbox", o.Dir})
		if o.Archive != "" {
			all = append(all, folderUse{"archive", o.Archive})
		}
	}
	return all
}

// commands returns each program that the node runs, with its arguments.
func commands(node *plan.Node) (all [][]string) {
	for _, q := range node.Queues {
		if q.Inbox != nil && len(q.Inbox.Exec) > 0 {
			all = append(all, q.Inbox.Exec)
		}
	}
	return all
}

func belowAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return below(path, dir) })
}

func below(path, dir string) bool { return folder.Within(realPath(path), realPath(dir)) }

// realPath follows the symbolic links in as much of an absolute path as exists.
func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	path = filepath.Clean(path)
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(realPath(parent), filepath.Base(path))
	}
	return path
}
