package service

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
)

// maxBundleBytes is the limit on a bundle, unpacked.
const maxBundleBytes = 64 << 20

// A bundle is what `config bundle` packed.
type bundle struct {
	networkFile string
	files       map[string][]byte // by their paths, with slashes
}

func readBundle(name string) (*bundle, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	b, err := decodeBundle(file)
	if err != nil {
		return nil, fmt.Errorf("%s is not a whole bundle (%w); make it with `postroad config bundle`, and copy it as it is", name, err)
	}
	return b, nil
}

func decodeBundle(r io.Reader) (*bundle, error) {
	unzipped, err := gzip.NewReader(r)
	if err != nil {
		return nil, err
	}
	limited := &io.LimitedReader{R: unzipped, N: maxBundleBytes}
	b, archive := &bundle{files: map[string][]byte{}}, tar.NewReader(limited)
	for err == nil {
		err = b.readFile(archive)
	}
	if errors.Is(err, io.EOF) {
		_, err = io.Copy(io.Discard, limited) // The checksum comes last.
	}
	switch {
	case limited.N == 0:
		return nil, fmt.Errorf("it holds more than %d MiB", maxBundleBytes>>20)
	case err == nil && b.networkFile == "":
		return nil, errors.New("it has no network file")
	}
	return b, err
}

// readFile adds the archive's next entry. The first file at the top is the network file.
func (b *bundle) readFile(archive *tar.Reader) error {
	header, err := archive.Next()
	if err != nil || header.Typeflag == tar.TypeDir {
		return err
	}
	name := path.Clean(header.Name)
	if _, err := filepath.Localize(name); err != nil || header.Typeflag != tar.TypeReg {
		return fmt.Errorf("%q is not a plain file inside it", header.Name)
	}
	if b.networkFile == "" && !strings.Contains(name, "/") {
		b.networkFile = name
	}
	b.files[name], err = io.ReadAll(archive)
	return err
}

// unpack writes the files into dir, in place of any that are there, and calls made for each file and each folder.
func (b *bundle) unpack(dir string, made func(path string) error) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, content := range b.files {
		if err := writeNew(root, name, content); err != nil {
			return err
		}
		for ; name != "."; name = path.Dir(name) {
			whole := filepath.Join(dir, filepath.FromSlash(name))
			if err := errors.Join(made(whole), durable.SyncDir(filepath.Dir(whole))); err != nil {
				return err
			}
		}
	}
	return nil
}

func writeNew(root *os.Root, name string, content []byte) error {
	if err := root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	if err := root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Sync(), file.Close())
}

// load reads the bundle as unpacked in dir. Its node is the one whose key it holds.
func (b *bundle) load(dir string) (*site, error) {
	sealed, err := config.Load(filepath.Join(dir, b.networkFile))
	if err != nil {
		return nil, err
	}
	network := plan.Open(sealed)
	for _, node := range network.Nodes {
		_, _, key := pki.Files(node)
		name, err := filepath.Rel(dir, key)
		if err != nil || !folder.Within(key, dir) || b.files[filepath.ToSlash(name)] == nil {
			continue
		}
		identity, err := pki.Load(network, node.Name)
		if err != nil {
			return nil, err
		}
		return &site{dir, network, node}, identity.Check(time.Now())
	}
	return nil, errors.New("the bundle has no node's key where its network file expects it; " +
		"let `pki` name a folder beside that file, and make the bundle again")
}
