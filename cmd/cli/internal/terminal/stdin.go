package terminal

import (
	"context"
	"io"
	"os"
)

// Input returns standard input, and tells someone at a terminal that the command is waiting for it.
func (tty *Terminal) Input(ctx context.Context) io.Reader {
	if file, ok := tty.Stdin.(*os.File); ok && IsTerminal(file) {
		tty.Notef("reading standard input; end it with Ctrl-D")
	}
	return Interruptible(ctx, tty.Stdin)
}

// Interruptible returns a reader whose reads end with ctx, even those that wait for a pipe or a terminal.
func Interruptible(ctx context.Context, in io.Reader) io.Reader {
	return &interruptible{ctx: ctx, in: in}
}

const inputBufferBytes = 256 << 10

type interruptible struct {
	ctx context.Context
	in  io.Reader
	buf []byte // An abandoned read may still write here, and must not write to the caller's buffer.
}

func (r *interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	if r.buf == nil {
		r.buf = make([]byte, inputBufferBytes)
	}
	var n int
	done := make(chan error, 1)
	go func() {
		var err error
		n, err = r.in.Read(r.buf[:min(len(p), len(r.buf))])
		done <- err
	}()
	select {
	case <-r.ctx.Done():
		return 0, r.ctx.Err()
	case err := <-done:
		return copy(p, r.buf[:n]), err
	}
}
