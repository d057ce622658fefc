//go:build linux

package main

import (
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

var auditRows = []row{
	{
		name: "audit-files", needs: []need{{"git, and a clone that has the last release", rig.HasEarlierRelease}},
		sides: []side{{"postroad", auditedFiles}, {"earlier", earlierFiles}},
		lines: []line{
			{"10,000 files of 4 KiB on loopback, with the audit trail", "postroad.rate", " files/s", "earlier.rate", "the earlier release", atLeast(0.9), ""},
		},
	},
	{
		name: "audit-search", once: true, sides: []side{{"postroad", searchTrail}},
		lines: []line{
			{work: "`audit ls --name` among 10 million records, just after a start", ours: "postroad.seconds", unit: " s", target: atMost(1)},
			{work: "The node's peak resident memory", ours: "postroad.memory", unit: " MiB", target: atMost(200)},
			{work: "Its disk for each record", ours: "postroad.disk", unit: " B"},
		},
	},
}

// sendSmallFiles times the small files from a shop to the inbox of hq. keys are further ones for the top of the file.
func sendSmallFiles(t *trial, binary, keys string) (hq *rig.Node, got figures) {
	n := rig.New(t, keys+`network: bench
topology: tree
nodes:
  hq: {listen: $listen, client: $hq, queues: {files: {inbox: in}}}
  shop: {parent: hq, client: $shop}
`)
	c, files := chain{t, n, n.Node("shop"), n.Node("hq")}, smallFiles(t)
	c.from.Binary, c.to.Binary = binary, binary
	t.start(n, "hq", "shop")
	c.from.AwaitChannel("hq", "up")
	return c.to, figures{"rate": float64(len(files.names)) / files.send(c)["seconds"]}
}

func auditedFiles(t *trial) figures {
	hq, got := sendSmallFiles(t, "", "managed_from: hq\n")
	const starts, recordsOfAFile = 2, 3
	want := int64(starts + recordsOfAFile*len(smallFiles(t).names))
	t.await("the records", func() bool { return rig.Ask(hq, admin.VerifyAudit, admin.None{}).Records == want })
	return got
}

func earlierFiles(t *trial) figures {
	binary, err := rig.BuildEarlierRelease(t.sources)
	t.must(err)
	_, got := sendSmallFiles(t, binary, "")
	return got
}

// searchTrail passes named messages through a queue that records them, which gives three records for each.
func searchTrail(t *trial) figures {
	n, count := rig.New(t, "network: bench\nnodes:\n  hq: {client: $hq, queues: {sales: {audit: true}}}\n"), t.scaled(3_333_334)
	t.start(n, "hq")
	hq := n.Node("hq")
	nameOf := func(i int) string { return fmt.Sprintf("sales-%04d-%05d.csv", i%3000, i/3000) }
	consumed := t.background(n.Command("get", "sales", "-n", fmt.Sprint(count), "--wait", "1m", "-s", hq.Client).Run)
	c := t.dial(hq)
	for i := range count {
		t.must(c.Send(t.ctx, client.Message{Queue: "sales", Name: nameOf(i)}))
	}
	t.must(c.Flush(t.ctx))
	consumed()
	if verdict := rig.Ask(hq, admin.VerifyAudit, admin.None{}); len(verdict.Faults) > 0 || verdict.Records < 3*int64(count) {
		t.Fatalf("the trail is %+v", verdict)
	}
	hq.Stop()
	hq.Start()

	start := time.Now()
	found := hq.Run("audit", "ls", "--csv", "--name", nameOf(count/2)).Lines()
	seconds := time.Since(start).Seconds()
	if len(found) != 1+3 {
		t.Fatalf("the search found %q", found)
	}
	return figures{"seconds": seconds, "memory": t.memory(hq.PID(), peakResident), "disk": t.diskBytes(hq.DataDir()) / float64(3*count)}
}

// diskBytes returns the space that a folder takes. Some of a store's files are sparse.
func (t *trial) diskBytes(dir string) float64 {
	out, err := exec.CommandContext(t.ctx, "du", "-sk", dir).Output()
	t.must(err)
	return 1024 * t.number(strings.Fields(string(out))[0])
}
