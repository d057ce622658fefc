package serve

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/internal/wire"
)

const (
	demoOrders    = 10_000
	demoFileBytes = 8 << 20
	demoFileName  = "sales.bin"
	demoUrgent    = "the freezer is failing"
	demoTimeout   = 2 * time.Minute
)

const demoNetwork = `network: demo
topology: tree
nodes:
  hq:
    listen: %s
    client: %s
    http: %s
    queues:
      orders: {custody: true}
      reports: {inbox: in}
  shop:
    parent: hq
    client: %s
    queues:
      orders: {remote: orders@hq}
      reports: {remote: reports@hq, outbox: out}
`

// DemoCommand returns `postroad demo`.
func DemoCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Show messages and a file surviving an outage and a destroyed relay",
		Long: "Start a small network on loopback, in a temporary folder, and check that nothing is lost\n" +
			"in an outage or with a relay's disk.",
		Args: command.ArgCount(0, 0),
	}
	keep := cmd.Flags().Bool("keep", false, "leave the network running afterwards, until Ctrl-C")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, err := os.MkdirTemp("", "postroad-demo-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		d := &demo{out: tty.Stdout, dir: dir, fleet: newFleet(slog.New(slog.DiscardHandler))}
		if tty.JSON {
			d.out = tty.Stderr
		}
		err = d.run(cmd.Context())
		if err == nil && tty.JSON {
			err = terminal.PrintJSON(tty.Stdout, demoResult{d.file(), d.hq, d.shop, d.console, demoOrders + 1, demoFileBytes})
		}
		if err == nil && *keep {
			d.invite()
			<-cmd.Context().Done()
		} else if err == nil {
			fmt.Fprintln(d.out, "\nNothing was lost or repeated. To try it yourself, run the demo with --keep.")
		}
		return cmp.Or(err, d.fleet.close())
	}
	return cmd
}

type demoResult struct {
	Config    string `json:"config"`
	HQ        string `json:"hq"`
	Shop      string `json:"shop"`
	Console   string `json:"console"`
	Messages  int    `json:"messages"`
	FileBytes int    `json:"file_bytes"`
}

type demo struct {
	out          io.Writer
	dir          string
	fleet        *fleet
	hq, shop     string // client addresses
	relay, kiosk string // the same, of the nodes that are added later
	console      string
	yaml         string // the network file
	content      []byte // of the file that is sent
}

func (d *demo) file() string { return filepath.Join(d.dir, "network.yaml") }

func (d *demo) say(format string, args ...any) { fmt.Fprintf(d.out, "   "+format+"\n", args...) }

// quote prints text as an indented block.
func (d *demo) quote(text string) {
	for line := range strings.Lines(text) {
		fmt.Fprint(d.out, "     ", line)
	}
}

func (d *demo) run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, demoTimeout)
	defer cancel()
	fmt.Fprintln(d.out, "Postroad demo: a shop keeps working while its head office is down.")
	for i, step := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"Start two nodes from one file", d.start},
		{"Stop hq, and keep sending at the shop", d.sendDuringOutage},
		{"Restart the shop too", d.restartShop},
		{"Bring hq back", d.receive},
		{"Add a kiosk behind a relay", d.addRelay},
		{"Stop hq again, and send from the kiosk", d.fillRelay},
		{"Destroy the relay, and bring hq back", d.destroyRelay},
	} {
		fmt.Fprintf(d.out, "\n%d. %s\n", i+1, step.title)
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("demo step %d: %w", i+1, err)
		}
	}
	return nil
}

func (d *demo) start(ctx context.Context) error {
	addresses, err := freeAddresses(4)
	if err != nil {
		return err
	}
	d.hq, d.shop, d.console = addresses[1], addresses[2], "http://"+addresses[3]+"/"
	text := fmt.Sprintf(demoNetwork, addresses[0], d.hq, addresses[3], d.shop)
	if err := d.extendNetwork(text); err != nil {
		return err
	}
	status, err := awaitStatus(ctx, d.shop, isConnected)
	if err != nil {
		return err
	}
	d.say("The channel from shop to hq is up, over %s with mutual TLS.", strings.ToUpper(status.Channels[0].Transport))
	return nil
}

// extendNetwork adds text to the network file, shows it, and makes the running nodes those of the file.
func (d *demo) extendNetwork(text string) error {
	d.yaml += text
	if err := os.WriteFile(d.file(), []byte(d.yaml), 0o644); err != nil {
		return err
	}
	d.quote(text)
	network, err := config.Load(d.file())
	if err != nil {
		return err
	}
	return d.fleet.apply(network)
}

func isConnected(s *admin.Status) bool {
	return len(s.Channels) > 0 && !slices.ContainsFunc(s.Channels, func(c admin.Channel) bool { return c.State != "up" })
}

func demoOrderList(count int) (orders []string) {
	for n := 1; n <= count; n++ {
		orders = append(orders, fmt.Sprint("order ", n))
	}
	return orders
}

// putOrders returns once the orders 1 to count are confirmed.
func putOrders(ctx context.Context, c *client.Client, count int) error {
	for _, order := range demoOrderList(count) {
		if err := c.Send(ctx, client.Message{Queue: "orders@hq", Body: []byte(order)}); err != nil {
			return err
		}
	}
	return c.Flush(ctx)
}

func (d *demo) sendDuringOutage(ctx context.Context) error {
	if err := d.fleet.stop(daemon{node: "hq"}); err != nil {
		return err
	}
	c, err := client.Dial(ctx, d.shop, client.Options{})
	if err != nil {
		return err
	}
	defer c.Close()
	began := time.Now()
	if err := putOrders(ctx, c, demoOrders); err != nil {
		return err
	}
	d.say("Put %d orders, all confirmed on disk in %s.", demoOrders, time.Since(began).Round(time.Millisecond))

	d.content = make([]byte, demoFileBytes)
	rand.Read(d.content)
	path := filepath.Join(d.dir, demoFileName)
	if err := os.WriteFile(path, d.content, 0o644); err != nil {
		return err
	}
	if _, err := c.Put(ctx, client.Message{Queue: "reports", File: path}); err != nil {
		return err
	}
	d.say("Put the file %s (%s).", demoFileName, names.FormatSize(demoFileBytes))
	if _, err := c.Put(ctx, client.Message{Queue: "orders", Body: []byte(demoUrgent), Priority: new(9)}); err != nil {
		return err
	}
	d.say("Put %q last, at priority 9.", demoUrgent)
	return nil
}

func (d *demo) restartShop(ctx context.Context) error {
	if err := d.fleet.stop(daemon{node: "shop"}); err != nil {
		return err
	}
	if err := d.fleet.start(daemon{node: "shop"}); err != nil {
		return err
	}
	status, err := awaitStatus(ctx, d.shop, func(*admin.Status) bool { return true })
	if err != nil {
		return err
	}
	if n := waiting(status); n != demoOrders+2 {
		return fmt.Errorf("%d messages are waiting, and %d were put", n, demoOrders+2)
	}
	d.say("Everything still waits in its send queues:")
	table := [][]string{{"QUEUE", "MESSAGES", "BYTES"}}
	for _, q := range status.Queues {
		if q.Kind == "send" && q.Messages > 0 {
			table = append(table, []string{q.Name, terminal.FormatCount(q.Messages), names.FormatSize(q.Bytes)})
		}
	}
	var text strings.Builder
	err = terminal.WriteTable(&text, table)
	d.quote(text.String())
	return err
}

func waiting(s *admin.Status) (messages int64) {
	for _, q := range s.Queues {
		if q.Kind == "send" {
			messages += q.Messages
		}
	}
	return messages
}

func (d *demo) receive(ctx context.Context) error {
	if err := d.fleet.start(daemon{node: "hq"}); err != nil {
		return err
	}
	began := time.Now()
	if _, err := awaitStatus(ctx, d.shop, func(s *admin.Status) bool { return waiting(s) == 0 }); err != nil {
		return err
	}
	d.say("The shop reconnected and emptied its send queues in %s.", time.Since(began).Round(time.Millisecond))
	if err := d.checkOrders(ctx); err != nil {
		return err
	}
	landed := filepath.Join(d.dir, "in", demoFileName)
	var content []byte
	err := poll(ctx, func() (done bool, err error) {
		content, err = os.ReadFile(landed)
		if errors.Is(err, os.ErrNotExist) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return err
	} else if !bytes.Equal(content, d.content) {
		return fmt.Errorf("%s differs from what was sent", landed)
	}
	d.say("ok  %s is in hq's inbox folder, identical byte for byte", demoFileName)
	return nil
}

func (d *demo) checkOrders(ctx context.Context) error {
	got, err := d.takeOrders(ctx)
	if err != nil {
		return err
	}
	if err := compareOrders(got, append([]string{demoUrgent}, demoOrderList(demoOrders)...)); err != nil {
		return err
	}
	d.say("ok  %q came first", demoUrgent)
	d.say("ok  all %d orders followed, once each and in order", demoOrders)
	return nil
}

// takeOrders consumes all that is in hq's queue, and returns the bodies.
func (d *demo) takeOrders(ctx context.Context) (bodies []string, err error) {
	c, err := client.Dial(ctx, d.hq, client.Options{})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	r, err := c.OpenReceiver(ctx, "orders", client.ReceiveOptions{Prefetch: 2048})
	if err != nil {
		return nil, err
	}
	defer r.Close()
	for {
		m, err := r.TryReceive(ctx)
		if errors.Is(err, client.ErrNoMessage) {
			return bodies, c.Flush(ctx)
		} else if err != nil {
			return nil, err
		}
		bodies = append(bodies, string(m.Body))
		m.AckAsync()
	}
}

func compareOrders(got, want []string) error {
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			return fmt.Errorf("expected %q, and got %q", want[i], got[i])
		}
	}
	if len(got) != len(want) {
		return fmt.Errorf("expected %d messages, and got %d", len(want), len(got))
	}
	return nil
}

func (d *demo) invite() {
	fmt.Fprintf(d.out, `
Nothing was lost or repeated. The network is still running; in another terminal, try:

   postroad put orders 'two pallets' -s %[1]s
   postroad get orders --wait 5s -s %[2]s
   postroad status -s %[1]s

A file copied into %[3]s
moves to %[4]s

The console is at %[5]s

Ctrl-C stops the network and removes its folder.
`, d.shop, d.hq, filepath.Join(d.dir, "out"), filepath.Join(d.dir, "in"), d.console)
}

// awaitStatus returns the status of the node at address once it passes a test.
func awaitStatus(ctx context.Context, address string, passes func(*admin.Status) bool) (*admin.Status, error) {
	operator, err := wire.DialOperator(ctx, wire.Target{Addresses: address})
	if err != nil {
		return nil, err
	}
	defer operator.Close()
	var status admin.Status
	return &status, poll(ctx, func() (done bool, err error) {
		status, err = admin.GetStatus.Call(ctx, operator.Call, admin.None{})
		return err == nil && passes(&status), err
	})
}

func poll(ctx context.Context, check func() (done bool, err error)) error {
	for {
		if done, err := check(); done || err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		wake.Sleep(ctx, 10*time.Millisecond)
	}
}

// freeAddresses returns different loopback addresses that are free for both TCP and UDP.
func freeAddresses(count int) (addresses []string, err error) {
	for tries := 0; len(addresses) < count; tries++ {
		stream, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer stream.Close()
		packets, err := net.ListenPacket("udp", stream.Addr().String())
		if err == nil {
			packets.Close()
			addresses = append(addresses, stream.Addr().String())
		} else if tries > count+100 {
			return nil, err
		}
	}
	return addresses, nil
}
