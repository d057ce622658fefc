package topics

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestHistoryFromDistantBrokers(t *testing.T) {
	network, nodes := startBrokers(t, brokerChain, "east", "hq", "west")
	east, hq, west := nodes[0], nodes[1], nodes[2]
	want := noise(6000)
	publish(t, east, "log.east", want[:2000])
	publish(t, hq, "state.door", []string{"open"})
	hash := rig.RandomFile(t, network.Path("map.bin"), 1<<20)
	east.Run("pub", "maps", "--file", "map.bin")
	// Brokers are merged by age, which is only as exact as their answers are quick. So these lie well apart.
	const apart = 3 * time.Second
	time.Sleep(apart)
	publish(t, east, "state.door", []string{"ajar", "shut"})
	time.Sleep(apart)
	publish(t, hq, "state.lamp", []string{"on"})

	bystander := subscribe(t, west, client.SubscribeOptions{}, "state.*", "maps")
	rig.SameLines(t, west.Run("sub", "state.*", "--from", "retained", "--all").Lines(), []string{"state.door: shut", "state.lamp: on"})
	rig.SameLines(t, west.Run("sub", "state.*", "--from", "first", "--all").Lines(),
		[]string{"state.door: open", "state.door: ajar", "state.door: shut", "state.lamp: on"})
	west.Run("sub", "maps", "--from", "1h", "--all", "--out", "plain")
	west.Run("sub", "maps", "--from", "first", "--consumer", "maps", "-n", "1", "--out", "group")
	for _, dir := range []string{"plain", "group"} {
		if rig.HashFile(t, network.Path(dir, "map.bin")) != hash {
			t.Fatalf("the file in %s differs", dir)
		}
	}
	hearNothing(t, bystander)

	// The publisher goes on while the late ones join.
	publisher := east.Dial()
	published := make(chan error)
	go func() {
		var err error
		for i := 2000; i < len(want) && err == nil; i++ {
			err = publisher.Send(t.Context(), client.Message{Topic: "log.east", Body: []byte(want[i])})
			if i%20 == 0 && err == nil {
				err = publisher.Flush(t.Context())
			}
		}
		published <- errors.Join(err, publisher.Flush(t.Context()))
	}()
	late := []*client.Subscription{
		subscribe(t, west, client.SubscribeOptions{From: client.FromFirst()}, "log.*"),
		subscribe(t, west, client.SubscribeOptions{From: client.FromFirst(), Consumer: "g"}, "log.**"),
	}
	rig.Must(t, <-published)
	publish(t, east, "log.east", []string{"end"})
	for _, s := range late {
		rig.SameLines(t, hear(t, s, len(want)+1), append(want, "end"))
		hearNothing(t, s)
	}
}

func TestCopiesStandInForAnOriginThatIsDownOrWiped(t *testing.T) {
	_, nodes := startBrokers(t, brokerChain, "east", "hq", "west")
	east, hq, west := nodes[0], nodes[1], nodes[2]
	makeGroup(hq, "g", "a")
	publish(t, east, "a", []string{"1", "2"})
	awaitLag(t, hq, "g", 2)
	east.Stop()
	hq.AwaitChannel("east", "down")
	rig.SameLines(t, west.Run("sub", "a", "--from", "first", "--all").Lines(), []string{"a: 1", "a: 2"})

	rig.Must(t, os.RemoveAll(east.DataDir()))
	east.Start()
	rig.AwaitChannels(t, nodes...)
	rig.Must(t, subscribe(t, east, client.SubscribeOptions{}, "other").Close())
	publish(t, east, "a", []string{"3"})
	awaitLag(t, hq, "g", 3)
	hq.Run("consumer", "rewind", "g", "--to", "1h")
	rig.SameLines(t, hq.Run("sub", "a", "--consumer", "g", "--all").Lines(), []string{"a: 1", "a: 2", "a: 3"})
}
