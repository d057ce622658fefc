package service

import (
	"context"
	"os"
	"strings"

	"github.com/kardianos/service"

	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
)

// Host returns the exit code of run. If Windows has started this process as a service, it also answers the service
// manager, and sends what is written to tty to the event log.
func Host(ctx context.Context, tty *terminal.Terminal, run func(context.Context) int) int {
	if service.Interactive() {
		return run(ctx)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	p := &program{ctx: ctx, stop: stop, run: run, ended: make(chan struct{})}
	s, err := service.New(p, &service.Config{Name: serviceName})
	if err != nil {
		return exit.Failed
	}
	events, err := s.SystemLogger(nil)
	if err != nil {
		return exit.Failed
	}
	tty.Stdout, tty.Stderr = eventLog{events}, eventLog{events}
	if err := s.Run(); err != nil {
		tty.Notef("postroad: %v", err)
		return exit.Failed
	}
	return exit.Done
}

// A program is the command, as the service manager starts and stops it.
type program struct {
	ctx   context.Context
	stop  context.CancelFunc
	run   func(context.Context) int
	ended chan struct{}
}

func (p *program) Start(service.Service) error {
	go func() {
		code := p.run(p.ctx)
		if p.ctx.Err() == nil {
			os.Exit(code) // Windows restarts only a service that ends without reporting that it has stopped.
		}
		close(p.ended)
	}()
	return nil
}

func (p *program) Stop(service.Service) error {
	p.stop()
	<-p.ended
	return nil
}

// An eventLog makes an event of each line of the node's log. Any other line is the reason why the node has ended.
type eventLog struct{ events service.Logger }

func (l eventLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	_, rest, _ := strings.Cut(text, " level=")
	switch level, _, _ := strings.Cut(rest, " "); level {
	case "DEBUG", "INFO":
		return len(line), l.events.Info(text)
	case "WARN":
		return len(line), l.events.Warning(text)
	}
	return len(line), l.events.Error(text)
}
