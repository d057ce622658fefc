package gateways

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestHub(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	p := hq.hub()
	p.write("pub a\nold\n\npub a\nlast\nsub a\nsub a\n")
	p.want("a", "last")
	p.want("a", "last")

	hq.publish("a.b", "another topic")
	hq.publish("a", "one\r\npub forged\r\ntwo")
	p.want("a", `one\r\npub forged\r\ntwo`)

	p.write("sub a.*\npub no topic\nx\n")
	for range 2 {
		_, _, err := p.next()
		rig.Mentions(t, fmt.Sprint(err), "invalid: ")
	}
	p.write("unsub a\npub a\nunheard\npub b\nheard\nsub b\n")
	p.want("b", "heard")

	p.write("sub utc_time\n")
	for range 2 {
		topic, content, err := p.next()
		rig.Must(t, err)
		if _, err := time.Parse("20060102 15:04:05.000000", content); err != nil || topic != "utc_time" {
			t.Fatalf("got %q on %s: %v", content, topic, err)
		}
	}

	once := hq.hub()
	once.write("sub b\n")
	once.hangUp()
	once.want("b", "heard")
	once.wantEnd()

	for input, want := range map[string]string{
		"POST / HTTP/1.1\r\n\r\npub b\r\nfrom a web page\r\n": "unknown command",
		"pub b\n" + strings.Repeat("x", 2<<20):                "too_large",
	} {
		refused := hq.hub()
		refused.write(input)
		_, _, err := refused.next()
		rig.Mentions(t, fmt.Sprint(err), want)
		refused.wantEnd()
	}
	rig.SameLines(t, hq.rig().Run("sub", "b", "--from", "first", "--all").Lines(), []string{"b: heard"})
}

func TestZeroMQPrefixes(t *testing.T) {
	_, shop := gateways(t, gatewaySites, "hq", "shop") // shop has no history
	shop.publish("ab", "before")
	sub, pub := shop.mustZeroMQ("SUB"), shop.mustZeroMQ("PUB")
	for _, prefix := range []string{"a", "ab", "x.y,1", "\xff"} {
		sub.send("\x01" + prefix)
	}
	sub.sync()
	for _, frame := range []string{"ab,1", "b,2", "x.y,2", "x.y,10", "\xff\x00", "a b"} {
		pub.send(frame)
	}
	for _, frame := range []string{"ab,1", "x.y,10", "\xff\x00", "a b"} {
		sub.want(frame)
	}
	sub.send("\x00a")
	sub.sync()
	shop.publish("ac", "unheard")
	shop.publish("ab", "two frames")
	shop.publish("x.y", "1 frame")
	sub.want("ab", "two frames")
	sub.want("x.y,1 frame")

	pub.write("\x02\x00\x00\x00\x01\x00\x00\x00\x00")
	pub.wantEnd()
	shop.rig().AwaitLog("too large")
}

// The prefixes share a pattern, and each is added while a publisher on another node is at work.
func TestZeroMQHistoryMeetsLiveTrafficWithNoGapOrRepeat(t *testing.T) {
	const count = 3000
	hq, shop := gateways(t, gatewaySites, "hq", "shop")
	sub, pub, topics := hq.mustZeroMQ("SUB"), shop.mustZeroMQ("PUB"), []string{"a", "b", "c"}
	for n := range count {
		for i, topic := range topics {
			pub.send(fmt.Sprint(topic, ",", n))
			if n == (i+1)*count/4 {
				pub.sync()
				sub.send("\x01" + topic)
			}
		}
	}
	seen := map[string]int{}
	for range count * len(topics) {
		frames, err := sub.next()
		rig.Must(t, err)
		topic, _, _ := strings.Cut(frames[0], ",")
		rig.SameLines(t, frames, []string{fmt.Sprint(topic, ",", seen[topic])})
		seen[topic]++
	}
	sub.send("\x01a")
	sub.send("\x01")
	sub.sync()
	pub.send("c,end")
	sub.want("c,end")
}
