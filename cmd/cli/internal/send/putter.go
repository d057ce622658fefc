package send

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/message"
)

// maxUnprinted is at least the library's window, so that printing never narrows it.
const maxUnprinted = 8192

// A putter sends one command's input, and prints the ids in order as they are confirmed.
type putter struct {
	tty *terminal.Terminal
	*putOptions
	client  *client.Client
	base    client.Message
	sources []source
	stored  []sentPut // kept for --follow
}

// A sentPut is a put that is under way, or a prepared one that is done.
type sentPut struct {
	pending *client.Pending
	id      string
	at      time.Time // its lifetime began no earlier
	members int
	number  int // among the messages, from 1
	line    int
	file    string
}

func (p *putter) run(ctx context.Context) error {
	sending, stop := context.WithCancel(ctx)
	defer stop()
	inFlight := make(chan sentPut, maxUnprinted)
	var sendErr error
	go func() {
		defer close(inFlight)
		if p.group {
			sendErr = p.sendGroup(sending, inFlight)
		} else {
			sendErr = p.sendEach(sending, inFlight)
		}
	}()
	finishing, cancel := command.WithGrace(ctx)
	defer cancel()
	confirmed, err := p.confirm(finishing, inFlight, stop)
	if err == nil && sendErr != nil && confirmed > 0 {
		return fmt.Errorf("%w (%d confirmed before it)", sendErr, confirmed)
	}
	return cmp.Or(err, sendErr)
}

func (p *putter) sendEach(ctx context.Context, inFlight chan<- sentPut) error {
	single, number := p.isSingle(), 0
	pace := time.Tick(p.every)
	return p.eachItem(ctx, func(it item) error {
		number++
		if number > 1 && pace != nil {
			select {
			case <-ctx.Done():
			case <-pace:
			}
		}
		m := p.base
		m.Body, m.File, m.FileName = it.body, it.file.path, it.file.name
		if m.ID != "" && !single {
			m.ID = message.MemberID(m.ID, number)
		}
		return p.send(ctx, m, sentPut{number: number, line: it.line, file: cmp.Or(it.file.path, it.csv)}, inFlight)
	})
}

func (p *putter) sendGroup(ctx context.Context, inFlight chan<- sentPut) error {
	m := p.base
	m.Group = &client.Group{}
	defer m.Group.Close()
	err := p.eachItem(ctx, func(it item) error {
		return cmp.Or(ctx.Err(), m.Group.Add(client.Message{Body: it.body, File: it.file.path, FileName: it.file.name}))
	})
	if err != nil {
		return fmt.Errorf("%w (none of the group was sent)", err)
	} else if m.Group.Len() == 0 {
		return errors.New("the input is empty, and a group needs at least one message")
	}
	return p.send(ctx, m, sentPut{members: m.Group.Len()}, inFlight)
}

func (p *putter) send(ctx context.Context, m client.Message, s sentPut, inFlight chan<- sentPut) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.at = time.Now()
	if m.File != "" || m.Group != nil {
		bar := p.tty.NewProgress(cmp.Or(m.FileName, "group"))
		defer bar.Clear()
		m.Progress = func(done, total int64) {
			s.at = time.Now() // The put comes after the upload.
			bar.Update(done, total)
		}
	}
	if p.prepare {
		s.id, err = p.client.Prepare(ctx, m)
		s.members = 0 // A group is decided by its own id.
	} else {
		s.pending, err = p.client.PutAsync(ctx, m)
	}
	if m.File != "" && errors.Is(err, context.Canceled) && !errors.Is(err, client.ErrUnknown) {
		return fmt.Errorf("interrupted at %s; putting that file again goes on where it stopped", m.File)
	} else if err != nil {
		return p.locate(s, err)
	}
	inFlight <- s
	return nil
}

// confirm prints every id that is confirmed. At the first failure it stops the input, and waits for what is under way.
// It returns how many were confirmed before any failure.
func (p *putter) confirm(ctx context.Context, inFlight <-chan sentPut, stop func()) (int, error) {
	out := bufio.NewWriterSize(p.tty.Stdout, 64<<10)
	var first error
	var before, after, unknown int
	for s := range inFlight {
		var err error
		if s.pending != nil {
			if !s.pending.Ready() {
				out.Flush() // A failure stays with the writer, until the last Flush.
			}
			s.id, err = s.pending.Wait(ctx)
			if errors.Is(err, context.Canceled) {
				err = fmt.Errorf("%w: interrupted before the node confirmed", client.ErrUnknown)
			}
		}
		switch {
		case err == nil && first == nil:
			before++
		case err == nil:
			after++
		case first == nil:
			first = p.locate(s, err)
			stop()
		}
		if err == nil {
			p.printIDs(out, s)
		} else if errors.Is(err, client.ErrUnknown) {
			unknown++
		}
		if len(inFlight) == 0 {
			out.Flush()
		}
	}
	if err := out.Flush(); err != nil && first == nil {
		return before, fmt.Errorf("every message is stored, but their ids cannot be printed: %w", err)
	}
	if first == nil || p.isSingle() || p.group {
		return before, first
	}
	tally := fmt.Sprintf("%d confirmed before it, %d after it", before, after)
	if unknown > 0 {
		return before, exit.Errorf(exit.Unknown, "%w (%s, %d in doubt)", first, tally, unknown)
	}
	return before, fmt.Errorf("%w (%s)", first, tally)
}

func (p *putter) printIDs(out *bufio.Writer, s sentPut) {
	if p.follow {
		p.stored = append(p.stored, sentPut{id: s.id, at: s.at})
	}
	for n := min(1, s.members); n <= s.members && !p.quiet; n++ {
		id := s.id
		if n > 0 {
			id = message.MemberID(s.id, n)
		}
		if p.tty.JSON {
			_ = terminal.PrintJSON(out, struct { // A failure stays with the writer.
				ID       string         `json:"id"`
				IDBase64 message.Base64 `json:"id_base64,omitempty"`
			}{id, message.Exact(id)})
		} else {
			fmt.Fprintln(out, terminal.Escape(id))
		}
	}
}

// locate says which part of the input failed.
func (p *putter) locate(s sentPut, err error) error {
	switch {
	case p.isSingle() || p.group:
		return err
	case s.line > 0:
		return p.inCSV(s.file, fmt.Errorf("line %d: %w", s.line, err))
	case s.file != "":
		return fmt.Errorf("%s: %w", s.file, err)
	}
	return fmt.Errorf("message %d: %w", s.number, err)
}
