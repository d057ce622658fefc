package service

import (
	"context"
	"os"
	"strings"

	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/eventlog"

	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
)

const (
	// hostArgument comes first on the service's command line. Installed services depend on it.
	hostArgument = "--windows-service"
	eventID      = 1
)

// Host returns the exit code of run. As the service, it also answers the service manager, and sends the command's
// output to the event log.
func Host(ctx context.Context, tty *terminal.Terminal, args []string, run Program) int {
	if len(args) == 0 || args[0] != hostArgument {
		return run(ctx, tty, args)
	}
	events, err := eventlog.Open(serviceName)
	if err == nil {
		defer events.Close()
		logged := &terminal.Terminal{Stdin: tty.Stdin, Stdout: eventWriter{events}, Stderr: eventWriter{events}}
		err = svc.Run(serviceName, handler(func(ctx context.Context) int { return run(ctx, logged, args[1:]) }))
	}
	if err != nil {
		tty.Notef("postroad: %v; %s is for the service manager, so leave it out", err, hostArgument)
		return exit.Failed
	}
	return exit.Done
}

// A handler runs a command until the service manager stops it.
type handler func(context.Context) int

func (run handler) Execute(_ []string, requests <-chan svc.ChangeRequest, status chan<- svc.Status) (bool, uint32) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	ended := make(chan int, 1)
	go func() { ended <- run(ctx) }()
	status <- svc.Status{State: svc.Running, Accepts: svc.AcceptStop | svc.AcceptShutdown}
	for {
		select {
		case code := <-ended:
			if ctx.Err() == nil {
				os.Exit(code) // Windows restarts only a service that ends without reporting that it has stopped.
			}
			return false, 0
		case request := <-requests:
			switch request.Cmd {
			case svc.Interrogate:
				status <- request.CurrentStatus
			case svc.Stop, svc.Shutdown:
				status <- svc.Status{State: svc.StopPending}
				stop()
			}
		}
	}
}

// An eventWriter makes an event of each line of the node's log. Any other line is the reason why the node has ended.
type eventWriter struct{ events *eventlog.Log }

func (w eventWriter) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	_, rest, _ := strings.Cut(text, " level=")
	level, _, _ := strings.Cut(rest, " ")
	switch level {
	case "DEBUG", "INFO":
		return len(line), w.events.Info(eventID, text)
	case "WARN":
		return len(line), w.events.Warning(eventID, text)
	}
	return len(line), w.events.Error(eventID, text)
}
