package rig

import (
	"archive/zip"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
)

// earlierCommit is the last release.
const earlierCommit = "e561430"

var buildEarlier = sync.OnceValues(func() (string, error) { return BuildEarlierRelease(buildDir) })

// HasEarlierRelease reports whether the last release can be built from the repository's history.
func HasEarlierRelease() bool {
	return exec.Command("git", "cat-file", "-e", earlierCommit+"^{commit}").Run() == nil
}

// BuildEarlierRelease builds the last release below dir, and returns its binary.
func BuildEarlierRelease(dir string) (string, error) {
	source, err := os.MkdirTemp(dir, "earlier")
	if err != nil {
		return "", err
	}
	archive := source + ".zip"
	root, err := output("", "git", "rev-parse", "--show-toplevel")
	if err != nil {
		return "", err
	}
	if _, err := output(strings.TrimSpace(root), "git", "archive", "-0", "-o", archive, earlierCommit); err != nil {
		return "", err
	}
	files, err := zip.OpenReader(archive)
	if err != nil {
		return "", err
	}
	defer files.Close()
	if err := os.CopyFS(source, files); err != nil {
		return "", err
	}
	return build(source, source, "-trimpath")
}

// EarlierRelease returns the binary of the last release, built from the repository's history. Set it as a node's Binary.
func EarlierRelease(t testing.TB) string {
	t.Helper()
	if !HasEarlierRelease() {
		t.Skip("needs: git, and a clone that has commit " + earlierCommit)
	}
	binary, err := buildEarlier()
	Must(t, err)
	return binary
}

// output runs a program in a folder, and returns what it prints.
func output(dir, program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return string(out), nil
}
