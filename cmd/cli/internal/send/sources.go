package send

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/postroad-mq/postroad/cmd/cli/internal/lines"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/folder"
)

// A source is a file to send.
type source struct {
	path, name string
	inFolder   bool
}

// listFiles expands folders, before anything is sent, so that a mistyped path sends nothing.
func listFiles(tty *terminal.Terminal, paths []string) (files []source, err error) {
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
			files, err = appendFolder(tty, files, named, "")
			if err != nil {
				return nil, fmt.Errorf("--file: %w", err)
			} else if len(files) == before {
				return nil, fmt.Errorf("--file %s: the folder holds no files; check the path", named)
			}
		}
	}
	return files, nil
}

func appendFolder(tty *terminal.Terminal, files []source, dir, prefix string) ([]source, error) {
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
			files, err = appendFolder(tty, files, s.path, s.name)
			if err != nil {
				return nil, err
			}
		case entry.Type().IsRegular():
			files = append(files, s)
		default:
			tty.Notef("skipped %s: it is a symbolic link or another special file", s.path)
		}
	}
	return files, nil
}

// findCSVs is called before anything is sent, so that a mistyped path sends nothing.
func findCSVs(paths []string) error {
	for _, named := range paths {
		if _, err := os.Stat(named); err != nil && named != "-" {
			return fmt.Errorf("--csv: %w", err)
		}
	}
	return nil
}

// noteFilesAsBodies warns of `--file *.pdf`, where the shell gives the option only the first file.
func (o *putOptions) noteFilesAsBodies(tty *terminal.Terminal) {
	if len(o.files)+len(o.csvs) == 0 {
		return
	}
	for _, body := range o.bodies {
		if _, err := os.Stat(body); err == nil {
			tty.Notef("%s is sent as text, and not read; to send what it holds, put --file or --csv before each path", body)
			return
		}
	}
}

// An item is one message of the input. Its body is valid until the next.
type item struct {
	body []byte
	file source
	line int    // where it ends in the input, if it is a line or a row
	csv  string // the file of a row
}

// isSingle reports whether the command line alone shows that there is one message.
func (p *putter) isSingle() bool {
	return !p.lines && len(p.csvs) == 0 && len(p.bodies)+len(p.sources) <= 1 && (len(p.sources) == 0 || !p.sources[0].inFolder)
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
		input := lines.NewReader(p.tty.Input(ctx), limit)
		return eachLine(input, input.Next, put)
	case len(p.bodies)+len(p.sources)+len(p.csvs) > 0:
		for _, path := range p.csvs {
			if err := p.eachRow(ctx, path, put); err != nil {
				return err
			}
		}
		return nil
	}
	body, err := ReadBody(ctx, p.tty, limit)
	if err != nil {
		return err
	}
	return put(item{body: body})
}

func (p *putter) eachRow(ctx context.Context, path string, put func(item) error) error {
	var text io.Reader
	if path == "-" {
		text = p.tty.Input(ctx)
	} else {
		file, err := os.Open(path)
		if err != nil {
			return fmt.Errorf("--csv: %w", err)
		}
		defer file.Close()
		text = terminal.Interruptible(ctx, file)
	}
	input := lines.NewReader(text, p.client.MaxMessageSize())
	next := func() ([]byte, error) {
		row, err := input.NextRow()
		return row, p.inCSV(path, err)
	}
	return eachLine(input, next, func(it item) error {
		it.csv = path
		return put(it)
	})
}

// inCSV names the file of an error, where there are several.
func (p *putter) inCSV(path string, err error) error {
	if err == nil || len(p.csvs) < 2 {
		return err
	}
	return fmt.Errorf("%s: %w", path, err)
}

func eachLine(input *lines.Reader, next func() ([]byte, error), put func(item) error) error {
	for {
		body, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := put(item{body: body, line: input.Number}); err != nil {
			return err
		}
	}
}

// ReadBody returns all of standard input.
func ReadBody(ctx context.Context, tty *terminal.Terminal, limit int64) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(tty.Input(ctx), limit+1))
	if int64(len(body)) > limit {
		return nil, lines.TooLarge("standard input", limit)
	}
	return body, err
}
