package rig

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/client"
)

// RandomFile writes size bytes that do not compress and that no other file has, and returns their hash.
func RandomFile(t *testing.T, path string, size int64) string {
	t.Helper()
	f, err := os.Create(path)
	Must(t, err)
	_, err = io.CopyN(f, rand.NewChaCha8(blake3.Sum256([]byte(path))), size)
	Must(t, err)
	Must(t, f.Close())
	return HashFile(t, path)
}

// HashFile returns a file's BLAKE3 hash in hex.
func HashFile(t *testing.T, path string) string {
	t.Helper()
	f, err := os.Open(path)
	Must(t, err)
	defer f.Close()
	hasher := blake3.New()
	_, err = io.Copy(hasher, f)
	Must(t, err)
	return fmt.Sprintf("%x", hasher.Sum(nil))
}

// CopyDir replaces to with a copy of from.
func CopyDir(t *testing.T, from, to string) {
	t.Helper()
	Must(t, os.RemoveAll(to))
	Must(t, os.CopyFS(to, os.DirFS(from)))
}

// AwaitFile waits until a file exists, and checks its hash.
func AwaitFile(t *testing.T, path, hash string) {
	t.Helper()
	Until(t, func() error { _, err := os.Stat(path); return err })
	if got := HashFile(t, path); got != hash {
		t.Fatalf("%s has the hash %s, want %s", path, got, hash)
	}
}

// AwaitEmptySpool waits until a node holds no large body, whole or in part.
func AwaitEmptySpool(t *testing.T, n *Node) {
	t.Helper()
	Until(t, func() error {
		left, err := filepath.Glob(filepath.Join(n.DataDir(), "units", "*", "spool", "*", "*"))
		if len(left) > 0 {
			return fmt.Errorf("%s still has %v", n.Name, left)
		}
		return err
	})
}

// AwaitReceived waits until a node has synced about so many bytes of a transfer that has stalled.
func AwaitReceived(t *testing.T, n *Node, bytes int64) {
	t.Helper()
	Until(t, func() error {
		if got := n.Channel("shop").ReceivedBytes; got < bytes {
			return fmt.Errorf("%s has received %d of %d bytes", n.Name, got, bytes)
		}
		return nil
	})
}

// FileMessage returns a message that sends the file at path under the name.
func FileMessage(queue, path, name string) client.Message {
	return client.Message{Queue: queue, File: path, FileName: name}
}

// CopyFile replaces to with a copy of from.
func CopyFile(t *testing.T, from, to string) {
	t.Helper()
	data, err := os.ReadFile(from)
	Must(t, err)
	Must(t, os.WriteFile(to, data, 0o600))
}
