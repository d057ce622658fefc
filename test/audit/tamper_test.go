package audit

import (
	"bytes"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/test/rig"
)

// A forgery is the blocks and the chain of the shop in the archive of hq, to be edited.
type forgery struct {
	blocks []*audit.Block // nil for one that is removed
	chain  audit.Chain
}

// rehash makes every hash fit again, as far as that can be done without the shop's key.
func (f *forgery) rehash() {
	var head audit.Head
	for _, block := range f.blocks {
		records := block.Run.Records
		block.Run = audit.Run{From: head, To: head}
		for _, record := range records {
			block.Run.Add(record)
		}
		head = block.Run.To
	}
	f.chain.Latest.Head = head
}

// idleHost lets a unit open without a node.
type idleHost struct{ queue.Host }

func (idleHost) Limits(string) queue.Limits     { return queue.Limits{} }
func (idleHost) Policy(queue.Name) queue.Policy { return queue.Policy{} }
func (idleHost) Event(event.Event)              {}

// editStore changes the archive of a stopped node through the store, so that every checksum is right.
func editStore(t *testing.T, n *rig.Node, edit func(queue.NoteWriter)) {
	t.Helper()
	u, err := queue.Open(queue.Options{
		Node: n.Name, Name: plan.DefaultUnit, Dir: filepath.Join(n.DataDir(), "units", plan.DefaultUnit),
		Host: idleHost{}, Memory: &queue.Memory{}, Log: slog.New(slog.DiscardHandler),
	})
	rig.Must(t, err)
	rig.Must(t, u.UpdateWait(t.Context(), func(tx *queue.Tx) error { edit(tx.AuditNotes()); return nil }))
	rig.Must(t, u.Close())
}

const shopChain = "shop/default"

func readForgery(notes queue.NoteReader, keys []string) (f forgery) {
	f.chain, _ = queue.AuditChainTable.Get(notes, shopChain)
	for _, key := range keys {
		block, _ := queue.AuditBlockTable.Get(notes, key)
		f.blocks = append(f.blocks, &block)
	}
	return f
}

func (f *forgery) clone() (c forgery) {
	c.chain = f.chain
	for _, block := range f.blocks {
		copied := *block
		copied.Run.Records = slices.Clone(block.Run.Records)
		c.blocks = append(c.blocks, &copied)
	}
	return c
}

func (f *forgery) write(notes queue.NoteWriter, keys []string) {
	queue.AuditChainTable.Set(notes, shopChain, f.chain)
	for i, block := range f.blocks {
		if block == nil {
			queue.AuditBlockTable.Delete(notes, keys[i])
		} else {
			queue.AuditBlockTable.Set(notes, keys[i], *block)
		}
	}
}

func TestVerifyReportsEveryForgery(t *testing.T) {
	_, nodes := rig.StartAll(t, twoSites, "hq", "shop")
	hq, shop := nodes[0], nodes[1]
	awaitRecords(t, hq, []string{"--node", "shop"}, "shop start") // so the start has a block of its own
	shop.PutLines("orders@hq", rig.Numbered("m", 600), "--id", "order")
	rig.Until(t, func() error {
		return same([]string{last(records(t, hq, "--node", "shop", "-n", "1")).ID}, []string{"order.600"})
	})
	shop.Kill()
	hq.Stop()

	var keys []string
	var genuine forgery
	editStore(t, hq, func(notes queue.NoteWriter) {
		keys = slices.DeleteFunc(queue.AuditBlockTable.Keys(notes, ""), func(key string) bool {
			block, _ := queue.AuditBlockTable.Get(notes, key)
			return block.Node != "shop"
		})
		genuine = readForgery(notes, keys)
	})
	end := len(keys) - 1
	i := slices.IndexFunc(genuine.blocks, func(b *audit.Block) bool { return len(b.Run.Records) > 1 })
	change := func(f *forgery) {
		f.blocks[i].Run.Records[0] = bytes.Replace(f.blocks[i].Run.Records[0], []byte("orders@hq"), []byte("others@hq"), 1)
	}
	for _, c := range []struct {
		name  string
		forge func(*forgery)
		want  string
	}{
		{"a changed record", change, "changed, removed or put out of order"},
		{"a removed record", func(f *forgery) { f.blocks[i].Run.Records = f.blocks[i].Run.Records[1:] }, "changed, removed or put out of order"},
		{"reordered records", func(f *forgery) { slices.Reverse(f.blocks[i].Run.Records) }, "changed, removed or put out of order"},
		{"a removed block", func(f *forgery) { f.blocks[1] = nil }, "a gap"},
		{"the last block removed", func(f *forgery) { f.blocks[end] = nil }, "a gap"},
		{"reordered blocks", func(f *forgery) { f.blocks[1], f.blocks[2] = f.blocks[2], f.blocks[1] }, "out of order"},
		{"a change with new hashes", func(f *forgery) { change(f); f.rehash() }, "not the one that the node stated"},
		{"and a new statement", func(f *forgery) {
			change(f)
			f.rehash()
			f.chain.Latest.Proof.Text = audit.Statement{Source: f.chain.Source, To: f.chain.Latest.Head}.Append(nil)
		}, "does not hold"},
		{"no signature", func(f *forgery) { f.chain.Latest.Proof.Signature = nil }, "does not hold"},
	} {
		forged := genuine.clone()
		c.forge(&forged)
		editStore(t, hq, func(notes queue.NoteWriter) { forged.write(notes, keys) })
		hq.Start()
		if r := hq.Try(nil, "audit", "verify"); r.Code != 1 {
			t.Errorf("%s: verify gave %+v", c.name, r)
		} else {
			rig.Mentions(t, r.Out, "FAULT: shop, unit default", c.want)
		}
		hq.Stop()
	}
	editStore(t, hq, func(notes queue.NoteWriter) { genuine.write(notes, keys) })
	hq.Start()
	rig.Mentions(t, hq.Run("audit", "verify").Out, "intact")
}
