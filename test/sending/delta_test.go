package sending

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

// chain is hq, a region and two shops behind that.
const chain = `network: acme
topology: tree
topics: [{match: "lists.**", delta: true}]
roles:
  shop:
    parent: region
    queues:
      lists: {delta: true, inbox: "{node}/lists"}
      notes: {}
      published: {inbox: "{node}/published"}
      files: {inbox: "{node}/files", max_messages: 1}
    subscriptions: [{topic: "lists.**", to: published}, {topic: "media.**", to: published}]
nodes:
  hq: {listen: $LISTEN, client: $hq}
  region: {parent: hq, listen: $REGION, client: $region}
  north: {role: shop, client: $north}
  south: {role: shop, client: $south}
`

const editionBytes = 1 << 20

// writeEdition writes a file that does not compress, and that differs from its other editions in a hundred places.
func writeEdition(t *testing.T, network *rig.Network, name string, edition uint64) (hash string) {
	body := make([]byte, editionBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body) // it cannot fail
	places := rand.New(rand.NewPCG(edition, 0))
	for range 50 {
		copy(body[places.IntN(len(body)):], "a new price")
	}
	rig.Must(t, os.WriteFile(network.Path(name), body, 0o600))
	return rig.HashFile(t, network.Path(name))
}

// received returns what each node has had from its parent.
func received(nodes []*rig.Node) (bytes []int64) {
	for _, n := range nodes {
		bytes = append(bytes, n.Channel("hq").ReceivedBytes+n.Channel("region").ReceivedBytes)
	}
	return bytes
}

// costs runs send, and checks how many whole files' worth of bytes each node received meanwhile.
func costs(t *testing.T, what string, nodes []*rig.Node, wholeFiles []int64, send func()) {
	t.Helper()
	before := received(nodes)
	send()
	for i, after := range received(nodes) {
		if extra := after - before[i] - wholeFiles[i]*editionBytes; extra < 0 || extra > editionBytes/10 {
			t.Errorf("%s: %s received %d bytes, want about %d whole files", what, nodes[i].Name, after-before[i], wholeFiles[i])
		}
	}
}

func TestQueuesSendOnlyWhatChanged(t *testing.T) {
	network, nodes := rig.StartAll(t, chain, "hq", "region", "north")
	hq, region, north := nodes[0], nodes[1], nodes[2]
	send := func(days ...uint64) func() {
		return func() {
			hashes := map[string]string{}
			for _, day := range days {
				name := fmt.Sprintf("prices-2027-01-%02d.csv", day)
				hashes[name] = writeEdition(t, network, name, day)
				hq.Run("put", "lists@north", "--file", network.Path(name))
			}
			hq.Run("channel", "resume", "region")
			for name, hash := range hashes {
				rig.AwaitFile(t, network.Path("north", "lists", name), hash)
			}
			hq.AwaitDepth("lists@north", 0)
			region.AwaitDepth("lists@north", 0)
		}
	}
	hq.Run("channel", "pause", "region")
	costs(t, "a backlog of three", nodes[1:], []int64{1, 1}, send(1, 2, 3))
	for _, c := range []struct {
		node *rig.Node
		peer string
	}{{hq, "region"}, {region, "hq"}, {region, "north"}, {north, "region"}} {
		if saved := c.node.Channel(c.peer).SavedBytes; saved < 2*editionBytes*99/100 || saved > 2*editionBytes {
			t.Errorf("%s has saved %d bytes with %s", c.node.Name, saved, c.peer)
		}
	}

	rig.Restart(nodes...)
	costs(t, "after a restart", nodes[1:], []int64{0, 0}, send(4))

	kept, err := filepath.Glob(filepath.Join(north.DataDir(), "versions", "*"))
	rig.Must(t, err)
	for _, path := range kept {
		rig.Must(t, os.WriteFile(path, bytes.Repeat([]byte("rot"), editionBytes/3), 0o600))
	}
	costs(t, "with damaged bases", nodes[1:], []int64{0, 1}, send(5))
	north.AwaitLog("now travels whole")
	rig.AwaitEmptySpool(t, hq) // a base there would do too
	rig.Must(t, os.RemoveAll(filepath.Join(hq.DataDir(), "versions")))
	costs(t, "with no base at the sender", nodes[1:], []int64{1, 0}, send(6))
	for _, n := range nodes {
		rig.AwaitEmptySpool(t, n)
	}
}

// awaitSubscribers publishes on a topic until both shops have had a publication.
func awaitSubscribers(t *testing.T, network *rig.Network, topic string) {
	rig.Must(t, os.WriteFile(network.Path("hello"), nil, 0o600))
	rig.Until(t, func() error {
		network.Node("hq").Run("pub", topic, "--file", network.Path("hello"))
		for _, shop := range []string{"north", "south"} {
			if _, err := os.Stat(network.Path(shop, "published", "hello")); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestTopicsSendOnlyWhatChanged(t *testing.T) {
	network, nodes := rig.StartAll(t, chain, "hq", "region", "north", "south")
	awaitSubscribers(t, network, "lists.prices")
	for edition, wholeFiles := range []int64{1, 0, 0} {
		name := fmt.Sprintf("prices-v%d.csv", edition)
		costs(t, name, nodes[1:], []int64{wholeFiles, wholeFiles, wholeFiles}, func() {
			hash := writeEdition(t, network, name, uint64(edition))
			nodes[0].Run("pub", "lists.prices", "--file", network.Path(name))
			rig.AwaitFile(t, network.Path("north", "published", name), hash)
			rig.AwaitFile(t, network.Path("south", "published", name), hash)
		})
	}
	if made, err := filepath.Glob(filepath.Join(nodes[1].DataDir(), "versions", "delta-*")); len(made) != 2 {
		t.Errorf("for two shops and two changes, region has made %v: %v", made, err)
	}
}

func TestANeighbourOfTheEarlierReleaseIsServedAsBefore(t *testing.T) {
	t.Parallel()
	file := firstHopAt("8Mbit") + "channels: [{from: north, to: region, metered: true}]\n"
	network := rig.New(t, file)
	hq, region, north := network.Node("hq"), network.Node("region"), network.Node("north")
	network.WriteAs("earlier.yaml", strings.NewReplacer(", delta: true", "", "delta: true, ", "", ", metered: true", "").Replace(file))
	north.Binary, north.File = rig.EarlierRelease(t), network.Path("earlier.yaml")
	network.Start("hq", "region", "north")
	for edition, wholeFiles := range []int64{1, 0} {
		name := fmt.Sprintf("prices-v%d.csv", edition)
		costs(t, name, []*rig.Node{region, north}, []int64{wholeFiles, 1}, func() {
			hash := writeEdition(t, network, name, uint64(edition))
			hq.Run("put", "lists@north", "--file", network.Path(name))
			rig.AwaitFile(t, network.Path("north", "lists", name), hash)
		})
	}
	rig.Until(t, func() error { // longer than the earlier release lets a peer be silent
		if c := north.Channel("region"); c.State != "up" || c.SinceSeconds < 8 {
			return fmt.Errorf("north has %+v", c)
		}
		return nil
	})
	rig.ConnectedOnce(t, north)
}
