package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/postroad-mq/postroad/internal/folder"
)

// A source is a file to send.
type source struct {
	path, name string
	inFolder   bool
}

// listFiles expands folders, before anything is sent, so that a mistyped path sends nothing.
func (a *app) listFiles(paths []string) (files []source, err error) {
	for _, named := range paths {
		info, err := os.Stat(named)
		before := len(files)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil, fmt.Errorf("--file %s: no such file or folder; check the path", named)
		case err != nil:
			return nil, fmt.Errorf("--file: %w", err)
		case info.Mode().IsRegular():
			files = append(files, source{path: named, name: filepath.Base(named)})
		case !info.IsDir():
			return nil, fmt.Errorf("--file %s is a pipe or a device; save its content in a file first", named)
		default:
			files, err = a.appendFolder(files, named, "")
			if err != nil {
				return nil, fmt.Errorf("--file: %w", err)
			} else if len(files) == before {
				return nil, fmt.Errorf("--file %s: the folder holds no files; check the path", named)
			}
		}
	}
	return files, nil
}

func (a *app) appendFolder(files []source, dir, prefix string) ([]source, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		s := source{path: filepath.Join(dir, entry.Name()), name: path.Join(prefix, entry.Name()), inFolder: true}
		_, temporary := folder.PartToken(entry.Name())
		switch {
		case temporary:
		case entry.IsDir():
			files, err = a.appendFolder(files, s.path, s.name)
			if err != nil {
				return nil, err
			}
		case entry.Type().IsRegular():
			files = append(files, s)
		default:
			a.notef("skipped %s: it is a symbolic link or another special file", s.path)
		}
	}
	return files, nil
}

// An item is one message of the input. Its body is valid until the next.
type item struct {
	body []byte
	file source
	line int // where it ends in the input, if it is a line or a row
}

// isSingle reports whether the command line alone shows that there is one message.
func (p *putter) isSingle() bool {
	return !p.lines && p.csv == "" && len(p.bodies)+len(p.sources) <= 1 && (len(p.sources) == 0 || !p.sources[0].inFolder)
}

// eachItem passes the input to put: arguments, then files, then lines or rows.
func (p *putter) eachItem(ctx context.Context, put func(item) error) error {
	for _, body := range p.bodies {
		if err := put(item{body: []byte(body)}); err != nil {
			return err
		}
	}
	for _, file := range p.sources {
		if err := put(item{file: file}); err != nil {
			return err
		}
	}
	limit := p.client.MaxMessageSize()
	switch {
	case p.lines:
		lines := newLineReader(p.input(ctx), limit)
		return eachLine(lines, lines.next, put)
	case p.csv == "-":
		lines := newLineReader(p.input(ctx), limit)
		return eachLine(lines, lines.nextRow, put)
	case p.csv != "":
		file, err := os.Open(p.csv)
		if err != nil {
			return fmt.Errorf("--csv: %w", err)
		}
		defer file.Close()
		lines := newLineReader(&interruptible{ctx: ctx, in: file}, limit)
		return eachLine(lines, lines.nextRow, put)
	case len(p.bodies)+len(p.sources) > 0:
		return nil
	}
	body, err := p.readBody(ctx, limit)
	if err != nil {
		return err
	}
	return put(item{body: body})
}

func eachLine(lines *lineReader, next func() ([]byte, error), put func(item) error) error {
	for {
		body, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := put(item{body: body, line: lines.number}); err != nil {
			return err
		}
	}
}

// input returns standard input, and tells someone at a terminal that the command is waiting for it.
func (a *app) input(ctx context.Context) io.Reader {
	if file, ok := a.stdin.(*os.File); ok && isTerminal(file) {
		a.notef("reading standard input; end it with Ctrl-D")
	}
	return &interruptible{ctx: ctx, in: a.stdin}
}

// readBody returns all of standard input.
func (a *app) readBody(ctx context.Context, limit int64) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(a.input(ctx), limit+1))
	if int64(len(body)) > limit {
		return nil, errTooLarge("standard input", limit)
	}
	return body, err
}
