package compat

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/test/rig"
)

// The fixtures in testdata/compat are what version 1 of each format looks like. Every later release must accept them,
// so a released one is never written again: a new format gets new fixtures beside them.
var writeFixtures = flag.Bool("write-fixtures", false, "write the fixtures that are missing from testdata/compat")

// newFixture returns the path of a fixture that is to be written now, and otherwise skips the test.
func newFixture(t *testing.T, name string) string {
	if _, err := os.Stat(fixture(name)); err == nil || !*writeFixtures {
		t.Skip("runs with -write-fixtures, if its fixture is missing")
	}
	rig.Must(t, os.MkdirAll(fixture(""), 0o777))
	return fixture(name)
}

func fixture(name string) string { return filepath.Join("..", "testdata", "compat", name) }

const storedNetwork = `network: acme
topology: tree
units: {billing: {}}
clusters: {work: {members: [{queue: jobs@far}]}}
nodes:
  hq:
    listen: $HQ
    client: $hq
    queues:
      orders:
      fields:
      bodies:
      paused:
      feed:
      receipts:
      marked:
      invoices: {unit: billing}
      waiting: {retry_delay: 1h, max_retry_delay: 1h, ordered: true}
      landing: {inbox: in}
    subscriptions: [{topic: "prices.**", to: feed}]
  shop: {parent: hq, client: $shop}
  far: {parent: hq, client: $far, queues: {jobs: }}
`

// largeBody goes through the spool, and takes little room in a fixture.
var largeBody = strings.Repeat("a body that is too large for a record\n", 8000)

var everyField = []string{
	"--id", "own", "--name", "name", "--type", "type", "--key", "key", "--header", "k=v", "--producer", "producer",
	"--correlation-id", "correlation", "--reply-to", "orders@hq", "--ttl", "1h", "--priority", "7",
}

func hasEveryField(t *testing.T, got []message.View, origin string) {
	t.Helper()
	want := message.View{
		ID: "own", Origin: origin, Queue: "fields", Priority: 7, Persistent: true, Size: 4, Attempts: 1, Body: new("body"),
		Key: "key", Name: "name", Type: "type", Producer: "producer", Headers: map[string]string{"k": "v"},
		ReplyTo: "orders@hq", CorrelationID: "correlation", TTLSeconds: 3600,
	}
	if len(got) == 1 {
		want.PutAt = got[0].PutAt
	}
	if !reflect.DeepEqual(got, []message.View{want}) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func holdsText(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != want {
		t.Fatalf("%s has %d bytes, %.40q, want %.40q: %v", path, len(got), got, want, err)
	}
}

func TestWriteDataFixture(t *testing.T) {
	path := newFixture(t, "data-1.tar.zst")
	network := rig.New(t, storedNetwork)
	// A unit's clock never goes back. What is stored with a clock far ahead therefore does not age in the archive.
	ahead := rig.BuildEdited(t, "../../queue/unit.go", "opts.Wall = time.Now", "opts.Wall = func() time.Time { return time.Now().AddDate(200, 0, 0) }")
	hq, shop, far := network.Node("hq"), network.Node("shop"), network.Node("far")
	hq.Binary, shop.Binary, far.Binary = ahead, ahead, ahead
	rig.Must(t, os.WriteFile(network.Path("large"), []byte(largeBody), 0o600))
	rig.Must(t, os.WriteFile(network.Path("small"), []byte("small"), 0o600))

	// The shop is archived with a message that hq has had, and which only hq's mark keeps from arriving again.
	shop.Start()
	shop.Run("put", "marked@hq", "consumed")
	shop.Stop()
	rig.CopyDir(t, shop.DataDir(), network.Path("shop"))
	network.Start("hq", "shop", "far")
	rig.Drain(t, hq, "marked", []string{"consumed"})
	far.AwaitChannel("hq", "up")
	for _, n := range []*rig.Node{far, hq} {
		s, err := n.Dial().Subscribe(t.Context(), []string{"prices.*"}, client.SubscribeOptions{Consumer: "readers"})
		rig.Must(t, err)
		rig.Must(t, errors.Join(s.WaitKnown(t.Context()), s.Close()))
	}
	shop.Stop()
	far.Stop()
	rig.CopyDir(t, network.Path("shop"), shop.DataDir())

	hq.PutLines("orders", rig.Numbered("order ", 300))
	hq.Run("put", "orders", "acknowledged out of turn", "--key", "picked")
	hq.Run("put", "orders", "last")
	hq.Run("put", "orders", "urgent", "--priority", "9")
	hq.Run("get", "orders", "--key", "picked")
	hq.Run(append([]string{"put", "fields", "body"}, everyField...)...)
	hq.Run("put", "bodies", "--file", "large", "--file", "small")
	hq.Run("put", "bodies", "--group", "first member", "second member")
	hq.Run("put", "bodies", "--group", "--file", "large", "--file", "small")
	hq.Run("put", "landing", "--file", "small")
	hq.AwaitDepth("landing", 0)
	hq.Run("put", "invoices", "rejected", "in another unit")
	hq.Run("get", "invoices", "--reject")
	hq.Run("channel", "pause", "far")

	// What came before lies in Badger's tables, and what follows only in its log.
	hq.Stop()
	hq.Start()
	hq.Run("put", "waiting", "to be retried", "behind its key", "--key", "k")
	hq.Run("get", "waiting", "--nack")
	hq.Run("put", "waiting", "delayed", "--delay", "1h")
	hq.Run("put", "paused", "behind the pause", "--receipt", "receipts")
	hq.Run("queue", "pause", "paused")
	hq.Run("put", "marked", "prepared", "--prepare", "--producer", "bank", "--id", "undecided")
	hq.Run("put", "jobs@far", "sent on")
	hq.Run("put", "jobs@far", "--file", "large", "--priority", "1")
	hq.Run("put", "work", "for the cluster", "--priority", "2")
	hq.Run("pub", "prices.tea", "1", "2")
	hq.Run("sub", "prices.*", "--consumer", "readers", "-n", "1", "--wait", "30s")
	hq.AwaitDepth("feed", 2)
	hq.Run("backup", filepath.Join("data", "hq.backup"))
	hq.Kill()
	archiveFolder(t, network.Path("data"), path)
}

func TestDataOfFormat1Opens(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"folder", "backup"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			network := rig.New(t, storedNetwork)
			hq := network.Node("hq")
			extractFolder(t, fixture("data-1.tar.zst"), network.Path("data"))
			if source == "backup" {
				rig.Must(t, os.RemoveAll(hq.DataDir()))
				network.Run("restore", "--node", "hq", filepath.Join("data", "hq.backup"))
			}
			network.Start("hq", "shop", "far")
			if source == "folder" {
				if out := hq.Try(nil, "get", "paused").Out; out != "" {
					t.Fatalf("a paused queue delivered %q", out)
				}
			}
			rig.Ask(hq, admin.ResumeQueue, admin.QueueName{})
			holdsStoredQueues(t, network, hq)
			holdsStoredTraffic(t, network, hq)
			if log := hq.Log(); strings.Contains(log, "event=damage") {
				t.Fatal("hq reports damage")
			}
		})
	}
}

func holdsStoredQueues(t *testing.T, network *rig.Network, hq *rig.Node) {
	rig.Drain(t, hq, "orders", append(append([]string{"urgent"}, rig.Numbered("order ", 300)...), "last"))
	hq.Run(append([]string{"put", "fields", "body"}, everyField...)...) // its id is remembered
	hasEveryField(t, rig.Views(t, hq, "get", "fields", "--all"), "hq")
	bodies := hq.Run("get", "bodies", "--all", "--out", "out").Lines()
	if len(bodies) != 6 {
		t.Fatalf("bodies holds %q", bodies)
	}
	rig.SameLines(t, bodies[2:4], []string{"first member", "second member"})
	for i, want := range map[int]string{0: largeBody, 1: "small", 4: largeBody, 5: "small"} {
		holdsText(t, network.Path(bodies[i]), want)
	}
	rig.Drain(t, hq, "invoices", []string{"in another unit"})
	if dead := rig.Views(t, hq, "get", "sys.dead.billing")[0]; *dead.Body != "rejected" || !strings.HasPrefix(dead.Dead.Queue, "invoices") {
		t.Fatalf("the dead letter is %+v", dead)
	}
	hq.Run("put", "waiting", "free to go", "--key", "other")
	rig.SameLines(t, hq.Run("get", "waiting", "--all").Lines(), []string{"free to go"})
	hq.AwaitDepth("waiting", 3)
	rig.Drain(t, hq, "paused", []string{"behind the pause"})
	rig.Mentions(t, hq.Run("get", "receipts", "-n", "2", "--wait", "30s").Out, "arrived", "consumed")
	rig.Mentions(t, hq.Run("get", "sys.events", "--name", "channel_up", "--all").Out, "far is up")
	hq.Run("put", "landing", "landed", "--name", "new")
	hq.AwaitDepth("landing", 0)
	if landed, err := os.ReadDir(network.Path("in")); len(landed) != 1 {
		t.Fatalf("the inbox has %v: %v", landed, err)
	}
}

func holdsStoredTraffic(t *testing.T, network *rig.Network, hq *rig.Node) {
	shop, far := network.Node("shop"), network.Node("far")
	shop.AwaitDepth("marked@hq", 0)
	hq.Run("prepared", "commit", "undecided")
	rig.Drain(t, hq, "marked", []string{"prepared"})

	hq.AwaitChannel("far", "paused")
	hq.Run("channel", "resume", "far")
	rig.Drain(t, far, "jobs", []string{"sent on", "for the cluster", "large"})
	holdsText(t, network.Path("large"), largeBody)

	sub := func(n *rig.Node, want []string, flags ...string) {
		t.Helper()
		rig.SameLines(t, n.Run(append([]string{"sub", "prices.*", "--wait", "30s", "-n", fmt.Sprint(len(want))}, flags...)...).Lines(), want)
	}
	all := []string{"prices.tea: 1", "prices.tea: 2", "prices.tea: 3"}
	sub(hq, all[1:2], "--from", "retained")
	hq.Run("pub", "prices.tea", "3")
	sub(hq, all, "--from", "first")
	sub(hq, all[1:], "--consumer", "readers")
	sub(far, all, "--consumer", "readers")
	rig.Drain(t, hq, "feed", []string{"1", "2", "3"})
}

// archiveFolder leaves out the ballast, which a node makes again, and notes the zeros at the end of each of Badger's
// preallocated files as a length.
func archiveFolder(t *testing.T, dir, path string) {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	rig.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() == "BALLAST" {
			return err
		} else if entry.IsDir() {
			return out.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeDir})
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		rig.Must(t, err)
		head := bytes.TrimRight(content, "\x00")
		rig.Must(t, out.WriteHeader(&tar.Header{
			Name: name, Size: int64(len(head)),
			PAXRecords: map[string]string{"POSTROAD.length": fmt.Sprint(len(content))},
		}))
		_, err = out.Write(head)
		return err
	}))
	rig.Must(t, out.Close())
	writeCompressed(t, path, archive.Bytes())
}

func extractFolder(t *testing.T, path, dir string) {
	for in := tar.NewReader(bytes.NewReader(readCompressed(t, path))); ; {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		rig.Must(t, err)
		name := filepath.Join(dir, h.Name)
		if h.Typeflag == tar.TypeDir {
			rig.Must(t, os.MkdirAll(name, 0o700))
			continue
		}
		var length int64
		_, scanErr := fmt.Sscan(h.PAXRecords["POSTROAD.length"], &length)
		head, err := io.ReadAll(in)
		rig.Must(t, errors.Join(scanErr, err, os.WriteFile(name, head, 0o600), os.Truncate(name, length)))
	}
}

func writeCompressed(t *testing.T, path string, content []byte) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(path, encoder.EncodeAll(content, nil), 0o666))
}

func readCompressed(t *testing.T, path string) []byte {
	packed, err := os.ReadFile(path)
	rig.Must(t, err)
	decoder, err := zstd.NewReader(nil)
	rig.Must(t, err)
	defer decoder.Close()
	content, err := decoder.DecodeAll(packed, nil)
	rig.Must(t, err)
	return content
}
