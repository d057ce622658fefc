// Package bench holds the bench command.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/cmd/internal/load"
	"github.com/postroad-mq/postroad/internal/names"
)

const (
	maxBenchMessages = 1_000_000_000
	maxBenchPings    = 1_000_000
)

// bench holds the options of `postroad bench`.
type bench struct {
	conn         *command.Connection
	reader, size string
	count, pings int
	wait         time.Duration
}

type benchResult struct {
	From              string  `json:"from"`
	Queue             string  `json:"queue"`
	Size              int     `json:"size"`
	Messages          int     `json:"messages"`
	Seconds           float64 `json:"seconds"`
	MessagesPerSecond float64 `json:"messages_per_second"`
	BytesPerSecond    float64 `json:"bytes_per_second"`
	Pings             int     `json:"pings"`
	MedianSeconds     float64 `json:"median_seconds"`
	P99Seconds        float64 `json:"p99_seconds"`
}

// Command returns `postroad bench`.
func Command(tty *terminal.Terminal) *cobra.Command {
	b := &bench{wait: 30 * time.Second}
	cmd := &cobra.Command{
		Use:   "bench QUEUE",
		Short: "Measure latency and throughput from one node to a queue at another",
		Long: "Puts persistent random messages at the node of --server, reads them from QUEUE at the node of --reader, " +
			"and checks every byte. Use a queue that nothing else uses: a message that is not the benchmark's " +
			"stops it, and stays in the queue.",
		Example: "  postroad bench test -s 127.0.0.1:7411 --reader 127.0.0.1:7401",
		Args:    command.ArgCount(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := b.run(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return printBench(tty, r)
		},
	}
	b.conn = command.ConnectionFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&b.reader, "reader", "", "the client `ADDR` of the queue's node (default: that of --server)")
	flags.IntVarP(&b.count, "count", "n", 20_000, "send `N` messages for the throughput")
	flags.IntVar(&b.pings, "pings", 100, "send `N` messages one at a time for the latency")
	flags.StringVar(&b.size, "size", "1KiB", "the `SIZE` of each message")
	command.DurationFlag(cmd, &b.wait, "wait", "give up when nothing has arrived for this long")
	return cmd
}

func (b *bench) checkedSize() (int, error) {
	size, err := names.ParseSize(b.size)
	switch {
	case err != nil:
		return 0, exit.Usagef("--size: %v", err)
	case size < int64(load.MinSize) || size > load.MaxSize:
		return 0, exit.Usagef("--size %s is not possible; use %d bytes to %s", b.size, load.MinSize, names.FormatSize(load.MaxSize))
	case b.count < 1 || b.count > maxBenchMessages:
		return 0, exit.Usagef("-n %d is not possible; use 1 to %d", b.count, maxBenchMessages)
	case b.pings < 1 || b.pings > maxBenchPings:
		return 0, exit.Usagef("--pings %d is not possible; use 1 to %d", b.pings, maxBenchPings)
	case b.wait <= 0:
		return 0, exit.Usagef("--wait must be more than 0")
	}
	return int(size), nil
}

func (b *bench) run(ctx context.Context, queue string) (r benchResult, err error) {
	r.Size, err = b.checkedSize()
	if err != nil {
		return r, err
	}
	producer, err := b.conn.Dial(ctx)
	if err != nil {
		return r, err
	}
	defer producer.Close()
	far := *b.conn
	far.Server = cmp.Or(b.reader, far.Server)
	consumer, err := far.Dial(ctx)
	if err != nil {
		return r, err
	}
	defer consumer.Close()
	queue, node, _ := strings.Cut(queue, "@")
	if node != "" && node != consumer.Node() {
		return r, exit.Usagef("the queue is on %s, and would be read at %s; give the client address of %[1]s as --reader",
			node, consumer.Node())
	}
	r.From, r.Queue, r.Messages, r.Pings = producer.Node(), queue+"@"+consumer.Node(), b.count, b.pings

	getter, err := benchGetter(ctx, consumer, queue)
	if err == nil {
		defer getter.Receiver.Close()
		err = b.measure(ctx, load.Putter{Client: producer, Message: client.Message{Queue: r.Queue}}, getter, &r)
	}
	switch {
	case errors.Is(err, load.ErrForeign):
		err = fmt.Errorf("%s holds a message that is not the benchmark's; use a queue that nothing else uses", r.Queue)
	case errors.Is(err, load.ErrStalled):
		err = exit.Errorf(exit.Fewer, "nothing has reached %s for %s; see `postroad status` at %s, or raise --wait", r.Queue, b.wait, r.From)
	}
	return r, err
}

// benchGetter opens the queue, and takes out what an interrupted run left. So nothing is put to a queue in use.
func benchGetter(ctx context.Context, c *client.Client, queue string) (*load.Getter, error) {
	receiver, err := c.OpenReceiver(ctx, queue, client.ReceiveOptions{Prefetch: load.InFlight})
	if err != nil {
		return nil, err
	}
	for {
		switch d, err := receiver.TryReceive(ctx); {
		case errors.Is(err, client.ErrNoMessage):
			return &load.Getter{Client: c, Receiver: receiver}, nil
		case err != nil:
			return nil, errors.Join(err, receiver.Close())
		case !load.Ours(d.Body):
			return nil, errors.Join(load.ErrForeign, d.Release(ctx), receiver.Close())
		default:
			d.AckAsync()
		}
	}
}

func (b *bench) measure(ctx context.Context, p load.Putter, c load.Consumer, r *benchResult) error {
	s := load.NewStream(r.Size)
	ctx, stop := s.Watch(ctx, b.wait)
	defer stop()
	// The first message waits for its confirmation, so that a refusal shows at once, and it opens the route.
	first := p
	first.Wait = true
	_, err := s.OneAtATime(ctx, first, c, 1)
	var times load.Latencies
	if err == nil {
		times, err = s.OneAtATime(ctx, p, c, b.pings)
	}
	var elapsed time.Duration
	if err == nil {
		elapsed, err = s.Throughput(ctx, []load.Producer{p}, []load.Consumer{c}, b.count)
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	r.MedianSeconds, r.P99Seconds = times.Percentile(50).Seconds(), times.Percentile(99).Seconds()
	r.Seconds, r.MessagesPerSecond = elapsed.Seconds(), float64(b.count)/elapsed.Seconds()
	r.BytesPerSecond = r.MessagesPerSecond * float64(r.Size)
	return nil
}

func printBench(tty *terminal.Terminal, r benchResult) error {
	if tty.JSON {
		return terminal.PrintJSON(tty.Stdout, r)
	}
	_, err := fmt.Fprintf(tty.Stdout, "From %s to %s, in messages of %s, each checked on arrival:\n"+
		"latency     median %s, 99th percentile %s (%d, one at a time)\n"+
		"throughput  %.0f messages/s, %.1f Mbit/s (%d in %s)\n",
		terminal.Escape(r.From), terminal.Escape(r.Queue), names.FormatSize(int64(r.Size)),
		terminal.FormatSeconds(r.MedianSeconds), terminal.FormatSeconds(r.P99Seconds), r.Pings,
		r.MessagesPerSecond, r.BytesPerSecond*8/1e6, r.Messages, terminal.FormatSeconds(r.Seconds))
	return err
}
