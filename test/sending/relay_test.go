package sending

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

// firstHopAt is chain with a cap between hq and region.
func firstHopAt(bandwidth string) string {
	return strings.Replace(chain, "region: {parent: hq,", "region: {parent: hq, uplink: {bandwidth: "+bandwidth+"},", 1)
}

// A film takes two minutes at the cap that its network starts with, so a test sees it on its way until it lifts that.
type film struct {
	t       *testing.T
	network *rig.Network
	hash    string
}

const filmBytes, filmHeadBytes = 4 << 20, 64 << 10

func startFilmNetwork(t *testing.T, names ...string) (film, []*rig.Node) {
	network, nodes := rig.StartAll(t, firstHopAt("256kbit"), names...)
	return film{t, network, rig.RandomFile(t, network.Path("film.bin"), filmBytes)}, nodes
}

// start sends the film from hq, and returns its id once the shops have its beginning.
func (f film) start(shops []*rig.Node, command ...string) (id string) {
	f.t.Helper()
	id = strings.TrimSpace(f.network.Node("hq").Run(append(command, "--file", f.network.Path("film.bin"))...).Out)
	for _, shop := range shops {
		f.awaitArriving(shop)
	}
	return id
}

func (f film) awaitArriving(shop *rig.Node) {
	f.t.Helper()
	rig.Until(f.t, func() error {
		rows := rig.Ask(shop, admin.ListTransfers, admin.None{})
		if !slices.ContainsFunc(rows, func(t admin.Transfer) bool {
			return t.Name == "film.bin" && t.Done >= filmHeadBytes && t.BytesPerSecond > 0
		}) {
			return fmt.Errorf("%s has %+v", shop.Name, rows)
		}
		return nil
	})
}

func (f film) liftCap() {
	f.network.Write(chain)
	f.network.Node("hq").Run("reload")
}

func TestARelayPassesAFileOnWhileItArrives(t *testing.T) {
	f, nodes := startFilmNetwork(t, "hq", "region", "north")
	north := nodes[2]
	f.start(nodes[2:], "put", "files@north") // which has room for one message, and so not for an offer beside it
	nodes[1].PutLines("lists@north", []string{"meanwhile"})
	nodes[1].AwaitDepth("lists@north", 0)
	f.liftCap()
	rig.AwaitFile(t, f.network.Path("north", "files", "film.bin"), f.hash)
	if got := north.Channel("region").ReceivedBytes; got > filmBytes*105/100 {
		t.Errorf("north received %d bytes", got)
	}
	for _, n := range nodes {
		rig.AwaitEmptySpool(t, n)
	}
}

func TestABrokerPassesAPublicationOnWhileItArrives(t *testing.T) {
	f, nodes := startFilmNetwork(t, "hq", "region", "north", "south")
	awaitSubscribers(t, f.network, "media.films")
	f.start(nodes[2:], "pub", "media.films")
	f.liftCap()
	for _, shop := range nodes[2:] {
		rig.AwaitFile(t, f.network.Path(shop.Name, "published", "film.bin"), f.hash)
	}
}

func TestAStreamedFileArrivesOnceWhicheverNodeIsKilled(t *testing.T) {
	f, nodes := startFilmNetwork(t, "hq", "region", "north")
	f.start(nodes[2:], "put", "files@north")
	for _, victim := range nodes {
		rig.Restart(victim)
		f.awaitArriving(nodes[2])
	}
	f.liftCap()
	rig.AwaitFile(t, f.network.Path("north", "files", "film.bin"), f.hash)
	for _, n := range nodes {
		n.AwaitDepth("files@north", 0)
		rig.AwaitEmptySpool(t, n)
	}
	if landed, err := os.ReadDir(f.network.Path("north", "files")); len(slices.DeleteFunc(landed, os.DirEntry.IsDir)) != 1 {
		t.Errorf("the inbox has %v: %v", landed, err)
	}
}

func TestACutBeforeTheRelayCostsTheNextHopNothing(t *testing.T) {
	f, nodes := startFilmNetwork(t, "hq", "region", "north")
	hq, region, north := nodes[0], nodes[1], nodes[2]
	f.start(nodes[2:], "put", "files@north")
	hq.Run("channel", "pause", "region")
	region.AwaitChannel("hq", "down")
	rig.Restart(region)
	north.AwaitChannel("region", "up")
	rig.Until(t, func() error { // region says after a second that it holds nothing for north
		if c := region.Channel("north"); c.State != "up" || c.SinceSeconds < 2 {
			return fmt.Errorf("region has %+v", c)
		}
		return nil
	})
	hq.Run("channel", "resume", "region")
	f.liftCap()
	rig.AwaitFile(t, f.network.Path("north", "files", "film.bin"), f.hash)
	if extra := north.Channel("region").ReceivedBytes - filmBytes; extra >= filmHeadBytes {
		t.Errorf("north received %d bytes more than the file has", extra)
	}
}

func TestAPausedSendQueuePassesNothingOn(t *testing.T) {
	network, nodes := rig.StartAll(t, firstHopAt("8Mbit"), "hq", "region", "north")
	hq, region, north := nodes[0], nodes[1], nodes[2]
	region.PutLines("notes@north", []string{"first"})
	rig.Drain(t, north, "notes", []string{"first"})
	region.Run("queue", "pause", "notes@north")
	costs(t, "while paused", nodes[1:], []int64{1, 0}, func() {
		writeEdition(t, network, "film.bin", 1)
		hq.Run("put", "notes@north", "--file", network.Path("film.bin"))
		region.AwaitDepth("notes@north", 1)
	})
	region.Run("queue", "resume", "notes@north")
	north.AwaitDepth("notes", 1)
}

func TestAnOfferThatItsMessageOvertakesSendsNothing(t *testing.T) {
	onlyUrgent := firstHopAt("8Mbit") + "channels: [{from: north, to: region, bandwidth: 0}]\n"
	network, nodes := rig.StartAll(t, onlyUrgent, "hq", "region", "north")
	hq, region, north := nodes[0], nodes[1], nodes[2]
	region.AwaitChannel("north", "up")
	costs(t, "an urgent file", nodes[1:], []int64{1, 1}, func() {
		hash := writeEdition(t, network, "film.bin", 1)
		hq.Run("put", "files@north", "--priority", "9", "--file", network.Path("film.bin"))
		rig.AwaitFile(t, network.Path("north", "files", "film.bin"), hash)
		rig.AwaitEmptySpool(t, north)
		network.Write(chain)
		region.Run("reload")
		region.PutLines("notes@north", []string{"behind any offer"}, "--priority", "0")
		north.AwaitDepth("notes", 1)
		if rows := rig.Ask(region, admin.ListTransfers, admin.None{}); len(rows) > 0 {
			t.Errorf("region is still sending %+v", rows)
		}
	})
}

func TestACancelledFileLeavesNothingDownstream(t *testing.T) {
	f, nodes := startFilmNetwork(t, "hq", "region", "north")
	hq := nodes[0]
	hq.Run("transfer", "cancel", f.start(nodes[2:], "put", "files@north"))
	for _, n := range nodes {
		rig.AwaitEmptySpool(t, n)
	}
	hash := rig.RandomFile(t, f.network.Path("note.bin"), 100)
	hq.Run("put", "files@north", "--file", f.network.Path("note.bin")) // it needs the room that the offer had
	rig.AwaitFile(t, f.network.Path("north", "files", "note.bin"), hash)
}
