package windows

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

var exe = flag.String("exe", "", "the Windows build, made as in run.sh")

func TestMain(m *testing.M) {
	flag.Parse()
	if *exe == "" {
		fmt.Println("test/windows/run.sh runs these tests")
		return
	}
	rig.OwnMounts()
	// Wine's own programs start here, or they would keep a test's output and its disk open.
	for _, args := range [][]string{{"wineserver", "--persistent"}, {"wineboot"}} {
		if err := exec.Command(args[0], args[1:]...).Run(); err != nil {
			fmt.Println(args[0], err)
			os.Exit(1)
		}
	}
	rig.Main(m)
}

const network = `network: acme
topology: tree
nodes:
  hq:
    listen: $LISTEN
    client: $hq
    queues:
      orders:
      sales: {inbox: hq-in}
  shop:
    parent: hq
    client: $shop
    queues:
      orders: {remote: orders@hq}
      sales: {remote: sales@hq, outbox: {dir: out, settle: 100ms}}
      prices:
      files: {inbox: in}
`

// underWine makes a node run the Windows build.
func underWine(t *testing.T, n *rig.Node) {
	n.Binary = filepath.Join(t.TempDir(), "postroad")
	rig.Must(t, os.WriteFile(n.Binary, fmt.Appendf(nil, "#!/bin/sh\nexec wine '%s' \"$@\"\n", *exe), 0o700))
}

// wine runs a Windows program in dir.
func wine(t *testing.T, dir string, args ...string) rig.Result {
	var out, errs bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "wine", args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &out, &errs
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return rig.Result{Out: out.String(), Err: errs.String(), Code: cmd.ProcessState.ExitCode()}
}

// drop makes a file appear whole in a folder, and returns its hash.
func drop(t *testing.T, dir, name string, size int64) string {
	temporary := filepath.Join(dir, name+".tmp")
	hash := rig.RandomFile(t, temporary, size)
	rig.Must(t, os.Rename(temporary, filepath.Join(dir, name)))
	return hash
}

func awaitFiles(t *testing.T, dir string, want int) {
	t.Helper()
	rig.Until(t, func() error {
		entries, err := os.ReadDir(dir)
		if len(entries) != want {
			return fmt.Errorf("%s holds %v, want %d files", dir, entries, want)
		}
		return err
	})
}

func TestAShopExchangesMessagesAndFilesThroughKills(t *testing.T) {
	n, hq, shop := rig.TwoNodes(t, network)
	underWine(t, shop)
	n.Start("hq", "shop")
	const rounds = 3
	var orders, prices []string
	hashes := map[string]string{}
	for round := range rounds {
		rig.Must(t, os.MkdirAll(n.Path("out"), 0o700))
		name, lines := fmt.Sprint("day", round), rig.Numbered(fmt.Sprint(round, "-"), 500)
		hashes[n.Path("hq-in", name)] = drop(t, n.Path("out"), name, 3<<20)
		hashes[n.Path("in", "_aux", name+"%3A00")] = rig.RandomFile(t, n.Path(name), 3<<20)
		_, err := hq.Dial().Put(rig.Patient(t), rig.FileMessage("files@shop", n.Path(name), "aux/"+name+":00"))
		rig.Must(t, err)
		hq.PutLines("prices@shop", lines)
		shop.PutLines("orders", lines)
		orders, prices = append(orders, lines...), append(prices, lines...)
		shop.Kill()
		shop.Start()
	}
	rig.Drain(t, hq, "orders", orders)
	rig.Drain(t, shop, "prices", prices)
	for path, hash := range hashes {
		rig.AwaitFile(t, path, hash)
	}
	awaitFiles(t, n.Path("out"), 0)
	shop.AwaitDepth("files", 0)
	shop.AwaitDepth("sales@hq", 0)
	hq.AwaitDepth("sales", 0)
	awaitFiles(t, n.Path("hq-in"), rounds)
	awaitFiles(t, n.Path("in", "_aux"), rounds)
}

// Wine turns FlushFileBuffers into fsync, so this shows that the build flushes each file in time.
func TestConfirmedOutlastsAPowerLoss(t *testing.T) {
	n, hq, shop := rig.TwoNodes(t, strings.NewReplacer("dir: out", "dir: data/shop-out", "inbox: in", "inbox: data/shop-in").Replace(network))
	underWine(t, shop)
	disk := rig.NewDisk(t, n.Path("data"))
	shop.Start()
	var want []string
	for round := range 2 {
		// Enough for the commit log to be trimmed, so that only Badger has the first: in value logs, then in tables.
		lines := rig.Numbered(fmt.Sprint(round, strings.Repeat("x", 50_000)), 500)
		shop.PutLines("prices", lines)
		want = append(want, lines...)
		disk.LosePower(shop)
		shop.Start()
	}
	sent := drop(t, n.Path("data", "shop-out"), "sent", 1<<20)
	awaitFiles(t, n.Path("data", "shop-out"), 0)
	landed := rig.RandomFile(t, n.Path("landed"), 1<<20)
	shop.Run("put", "files", "--file", "landed")
	shop.AwaitDepth("files", 0)
	disk.LosePower(shop)
	n.Start("shop", "hq")
	rig.Drain(t, shop, "prices", want)
	rig.AwaitFile(t, n.Path("data", "shop-in", "landed"), landed)
	rig.AwaitFile(t, n.Path("hq-in", "sent"), sent)
	hq.Stop()
	if strings.Contains(shop.Log(), "event=damage") {
		t.Error("the shop reports damage")
	}
}

func TestAFullDiskRefusesPutsAndLosesNothing(t *testing.T) {
	n, _, shop := rig.TwoNodes(t, network)
	underWine(t, shop)
	disk := rig.NewDisk(t, n.Path("data"))
	shop.Start()
	shop.Run("put", "prices", "before")
	disk.Fill(1 << 20)
	shop.Kill()
	shop.Start()
	rig.Refused(t, shop.Try(nil, "put", "prices", "refused"), 1, "disk")
	disk.Free()
	rig.Until(t, func() error {
		if r := shop.Try(nil, "put", "prices", "after"); r.Code != 0 {
			return fmt.Errorf("%+v", r)
		}
		return nil
	})
	rig.Drain(t, shop, "prices", []string{"before", "after"})
}

func TestCommandsRunAndMayMoveTheirFile(t *testing.T) {
	n, _, shop := rig.TwoNodes(t, strings.Replace(network, "inbox: in", "inbox: {dir: in, exec: [./load.cmd]}", 1))
	underWine(t, shop)
	rig.Must(t, os.WriteFile(n.Path("load.cmd"), []byte("@move \"%POSTROAD_FILE%\" loaded\r\n"), 0o600))
	shop.Start()
	hash := rig.RandomFile(t, n.Path("a & b"), 100)
	shop.Run("put", "files", "--file", "a & b")
	rig.AwaitFile(t, n.Path("loaded"), hash)
	shop.AwaitDepth("files", 0)

	shop.Run("put", "prices", "--file", "a & b")
	rig.Refused(t, wine(t, n.Dir, *exe, "get", "prices", "-s", shop.Client, "--out", "got", "--exec", `move "!POSTROAD_FILE!" "by get"`), 0)
	rig.AwaitFile(t, n.Path("by get"), hash)
}

func TestTheService(t *testing.T) {
	n, hq, shop := rig.TwoNodes(t, network)
	hq.Start()
	n.Run("config", "bundle", "--node", "shop")
	site := filepath.Join(os.Getenv("WINEPREFIX"), "drive_c", "ProgramData", "Postroad")
	t.Cleanup(func() { os.RemoveAll(site) })
	install := func() {
		r := wine(t, n.Dir, *exe, "service", "install", "shop.tar.gz")
		rig.Refused(t, r, 0, `C:\ProgramData\Postroad\network.yaml`)
		rig.Mentions(t, r.Out, "running version")
	}
	install()
	rig.AwaitFile(t, n.Path("hq-in", "day.csv"), drop(t, filepath.Join(site, "out"), "day.csv", 1000))
	shop.Run("put", "prices", "kept")
	rig.Refused(t, wine(t, n.Dir, *exe, "service", "remove"), 0)
	rig.Refused(t, shop.Try(nil, "status"), 3)
	rig.Refused(t, wine(t, n.Dir, *exe, "service", "remove"), 1, "none to remove")
	install()
	install()
	rig.Drain(t, shop, "prices", []string{"kept"})
	rig.Refused(t, wine(t, n.Dir, *exe, "service", "remove"), 0)
}
