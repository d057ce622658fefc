package faults

import (
	"flag"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/test/rig"
)

var mutate = flag.Bool("mutate", false, "run TestMutationsAreCaught, which builds broken binaries")

// A mutation takes one safeguard out of the source. It exists only in an overlay that the test hands to the compiler.
type mutation struct {
	name           string
	file, old, new string
	shape          shape
	harms          []harm // those that the safeguard is for
	breach         breach
	mentions       string // in the violation
}

var mutations = []mutation{
	{"log sync", "internal/commitlog/log.go", "durable.SyncData(l.writer)", "error(nil)",
		tree, []harm{powerLoss}, lost, ""},
	{"store sync", "internal/kv/database.go", "WithSyncWrites(true)", "WithSyncWrites(false)",
		tree, []harm{powerLoss}, lost, ""},
	{"spool sync", "internal/spool/part.go", "p.file.Truncate(size), p.file.Sync(),", "p.file.Truncate(size),",
		tree, []harm{powerLoss}, lost, ""},
	{"inbox sync", "internal/folder/folder.go", "errors.Join(file.Sync(), file.Close())", "file.Close()",
		tree, []harm{powerLoss}, lost, "inbox@"},
	{"mark", "queue/intake.go", "if mark.Seq != before {", "if false && mark.Seq != before {",
		tree, []harm{cutBack, cutForward, delay, kill}, repeated, ""},
	// In a mesh, a message whose acknowledgement was lost goes again by another route.
	{"custody's repeat check", "internal/custody/ledger.go", "return b.has(n) || n < l.Rows.Floor()", "return b.has(n) && false",
		mesh.withCustody(), []harm{kill, cutBack, delay}, repeated, ""},
	{"custody's release", "internal/custody/stream.go", "if s.Confirmed.Has(number) {", "if number < r.end {",
		tree.withCustody(), []harm{destroy, cutBoth}, lost, ""},
	{"group published before it is whole", "channel/internal/flow/batch.go", "ready: !h.Spooled,", "ready: !h.Spooled || h.Kind == message.Group,",
		tree, []harm{kill, cutBoth}, lost, "group-"},
}

// A replicaMutation is a mutation with the script that shows it.
type replicaMutation struct {
	name, file string
	edits      []string
	script     script
	breach     breach
}

var replicaMutations = []replicaMutation{
	{"follower's sync", "internal/replica/consensus/node.go", []string{
		"n.appends.add(m)", "if n.appends.add(m); !n.leading { for _, early := range m.GetResponses() { n.opts.Send(early) } }",
		"m.GetCommit() > last {", "false {", // or the follower would notice, and have itself replaced
	}, followersStall, lost},
	{"body check", "internal/replica/run.go", []string{"r.copier.Admit(ctx, from, m.GetEntries())", "error(nil)"}, followerIsAway, unequal},
	{"term check", "internal/replica/consensus/node.go", []string{"n.lead = newLead(n)", "n.lead = newLead(n); n.lead.applied(&pb.Entry{})"},
		slowElection, lost},
	{"ReadIndex", "internal/replica/term.go", []string{"return l.term.lead.Confirm()", "return nil"}, loneLeader, unconfirmed},
}

func mustCatch(t *testing.T, found []violation, b breach, mentions string) {
	i := slices.IndexFunc(found, func(v violation) bool { return v.breach == b && strings.Contains(v.text, mentions) })
	if i < 0 {
		t.Fatalf("no violation is %q; found: %v", b, found[:min(len(found), 20)])
	}
	t.Logf("caught, among %d violations: %s", len(found), found[i])
}

func TestMutationsAreCaught(t *testing.T) {
	if !*mutate {
		t.Skip("runs with -mutate")
	}
	for _, m := range mutations {
		t.Run(m.name, func(t *testing.T) {
			found := violations(t, trial{
				shape: m.shape, seed: *seed, harms: m.harms, faults: 20, duration: 15 * time.Second, pace: 60 * time.Millisecond,
				binary: rig.BuildEdited(t, filepath.Join("..", "..", m.file), m.old, m.new),
			})
			mustCatch(t, found, m.breach, m.mentions)
		})
	}
	for _, m := range replicaMutations {
		t.Run(m.name, func(t *testing.T) {
			tr := m.script.trial()
			tr.binary = rig.BuildEdited(t, filepath.Join("..", "..", m.file), m.edits...)
			mustCatch(t, violations(t, tr), m.breach, "")
		})
	}
}
