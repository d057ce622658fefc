package service

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"github.com/kardianos/service"

	"github.com/postroad-mq/postroad/internal/folder"
)

const (
	logPlace        = "`journalctl -u postroad`"
	packagedProgram = "/usr/bin/postroad"
)

// unit is also the one that the packages hold.
//
//go:embed postroad.service
var unit string

// linux runs the node under systemd, as the user postroad. Applications join the group of that name.
type linux struct{}

func thisSystem() (system, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("only root can change services; run this with sudo")
	}
	if service.Platform() != "linux-systemd" {
		return nil, errors.New("this machine does not run systemd; unpack the bundle, and have its own service manager start `postroad run`")
	}
	return linux{}, nil
}

func (linux) siteDir() string { return "/var/lib/postroad" }

func (linux) checkPath(path string) error {
	if strings.ContainsAny(path, `"\${`) || strings.ContainsFunc(path, unicode.IsControl) {
		return fmt.Errorf(`the path %q cannot stand in a unit; use one without ", \, $, { or control characters`, path)
	}
	for _, hidden := range []string{"/home", "/root", "/run/user", "/tmp", "/var/tmp"} {
		if folder.Within(path, hidden) {
			return fmt.Errorf("the service cannot see %s, as %s is hidden from it; use a folder below /srv or /var/lib/postroad", path, hidden)
		}
	}
	return nil
}

func (linux) makeAccount() error {
	if _, err := user.Lookup(serviceName); err == nil {
		return nil
	}
	out, err := exec.Command("useradd", "--system", "--user-group", "--home-dir", "/var/lib/postroad", "--no-create-home",
		"--shell", "/usr/sbin/nologin", serviceName).CombinedOutput()
	if err != nil {
		return fmt.Errorf("make the user %s: %w: %s", serviceName, err, strings.TrimSpace(string(out)))
	}
	return nil
}

func accountIDs() (uid, gid int, err error) {
	account, err := user.Lookup(serviceName)
	if err != nil {
		return 0, 0, err
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	return uid, gid, errors.Join(uidErr, gidErr)
}

func (l linux) setAccess(path string, a access) error {
	uid, gid, err := accountIDs()
	if err != nil {
		return err
	}
	flags := os.O_RDONLY
	if path != l.siteDir() && folder.Within(path, l.siteDir()) {
		flags |= syscall.O_NOFOLLOW // The service's user could have made a link there.
	}
	file, err := os.OpenFile(path, flags, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	mode := [...]fs.FileMode{private: 0o700, listable: 0o750, shared: 0o770 | fs.ModeSetgid}[a]
	if !info.IsDir() {
		mode &^= 0o111
	}
	if err := errors.Join(file.Chown(uid, gid), file.Chmod(mode)); err != nil || a != private || !info.IsDir() {
		return err
	}
	return chownAll(path, uid, gid) // Root may have restored a backup into it.
}

func chownAll(dir string, uid, gid int) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return root.Lchown(name, uid, gid)
	})
}

func (linux) admit(dir string) (string, error) {
	uid, _, err := accountIDs()
	if err != nil {
		return "", err
	}
	info, err := os.Stat(dir)
	if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) == uid {
		return "", err
	}
	return fmt.Sprintf("%s keeps its owner. Let the node write there, for example with `chgrp postroad` and `chmod g+rwxs`.", dir), nil
}

func (linux) programPath(self string) string {
	if self == packagedProgram {
		return self
	}
	return "/usr/local/bin/postroad"
}

func (linux) complete(c *service.Config, writable []string) {
	text := strings.ReplaceAll(unit, packagedProgram, c.Executable) +
		"\n# From `postroad service install`, which writes this file anew. Make changes with `systemctl edit postroad`.\n" +
		"[Service]\nExecStart=\nExecStart=" + c.Executable
	for _, argument := range c.Arguments {
		text += " " + quote(argument)
	}
	for _, path := range writable {
		text += "\nReadWritePaths=" + quote("-"+path) // With the dash, a folder that is gone does not stop the node.
	}
	c.Option = service.KeyValue{"SystemdScript": text + "\n"}
}

// quote makes one word of a unit from text that checkPath has passed.
func quote(text string) string { return `"` + strings.ReplaceAll(text, "%", "%%") + `"` }
