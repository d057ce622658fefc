package setup

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
)

// bundled is one file of a bundle.
type bundled struct {
	path, name string // Here, and in the archive.
	mode       int64
}

func configBundleCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bundle --node NAME",
		Short: "Pack what one site needs, and no other key",
		Long:  "Pack the network file, ca.crt and one node's certificate and key into a .tar.gz, to unpack at that site.",
		Args:  command.ArgCount(0, 0),
	}
	name := cmd.Flags().String("node", "", "the `NAME` of the site's node")
	out := cmd.Flags().StringP("out", "o", "", "the `FILE` to write, or - for standard output (default NAME.tar.gz)")
	return command.RunOnFile(cmd, func(network *plan.Network, _ []string) error {
		if *name == "" {
			return exit.Usagef("say which site the bundle is for, with --node NAME")
		}
		identity, err := pki.Load(network, *name)
		if err != nil {
			return exit.Usagef("%v", err)
		}
		if err := identity.Check(time.Now()); err != nil {
			return err
		}
		files := bundleFiles(tty, network, network.Node(*name))
		archive, err := packBundle(files)
		if err != nil {
			return err
		}
		if *out == "-" {
			_, err := tty.Stdout.Write(archive)
			return err
		}
		result := struct {
			Path  string   `json:"path"`
			Files []string `json:"files"`
		}{Path: cmp.Or(*out, *name+".tar.gz")}
		if err := createFile(result.Path, archive, 0o600, "--out"); err != nil {
			return err
		}
		for _, f := range files {
			result.Files = append(result.Files, f.name)
		}
		defer tty.Notef("It holds a private key. At the site, give it to `postroad service install`, or unpack it and run: postroad run -c %s --node %s",
			files[0].name, *name)
		return terminal.PrintResult(tty, result, "wrote %s: %s", result.Path, strings.Join(result.Files, ", "))
	})
}

// bundleFiles keeps each file's place beside the network file, which goes in
// unchanged so that the site runs the same file as its neighbours.
func bundleFiles(tty *terminal.Terminal, network *plan.Network, node *plan.Node) []bundled {
	var files []bundled
	add := func(path, fallbackDir string, mode int64) {
		name, err := filepath.Rel(filepath.Dir(network.File), path)
		if err != nil || !filepath.IsLocal(name) {
			name = filepath.Join(fallbackDir, filepath.Base(path))
			tty.Notef("At the site, move %s to where the network file expects it (here, %s).", name, path)
		}
		files = slices.DeleteFunc(files, func(f bundled) bool { return f.path == path })
		files = append(files, bundled{path, filepath.ToSlash(name), mode})
	}
	ca, cert, key := pki.Files(node)
	add(network.File, "", 0o644)
	add(ca, "pki", 0o644)
	add(cert, "pki", 0o644)
	add(key, "pki", 0o600)
	if latest := pki.RevisionPath(network.PKIDir); network.ManagedFrom != "" && isFile(latest) {
		files = append(files, bundled{latest, path.Join(path.Dir(files[len(files)-1].name), "revision"), 0o644})
	}
	if node.TLS != nil && node.TLS.Cert != "" {
		add(node.TLS.Cert, "tls/cert", 0o644)
		add(node.TLS.Key, "tls/key", 0o600)
	}
	return files
}

func packBundle(files []bundled) ([]byte, error) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	packed := tar.NewWriter(zipped)
	for _, f := range files {
		data, err := os.ReadFile(f.path)
		if err != nil {
			return nil, err
		}
		header := &tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(data)), ModTime: time.Now().Truncate(time.Second)}
		if err := packed.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := packed.Write(data); err != nil {
			return nil, err
		}
	}
	err := errors.Join(packed.Close(), zipped.Close())
	return archive.Bytes(), err
}

// createFile writes a file that must not exist yet. flag is how to name another.
func createFile(path string, data []byte, mode fs.FileMode, flag string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return exit.Errorf(exit.Failed, "%s already exists; remove it, or name another file with %s", path, flag)
	} else if err != nil {
		return err
	}
	_, err = f.Write(data)
	err = errors.Join(err, f.Close())
	if err != nil {
		os.Remove(path)
	}
	return err
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
