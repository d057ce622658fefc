//go:build linux

package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/postroad-mq/postroad/test/rig"
)

// farHost is the address that linkemu gives to the far namespace.
const farHost = "10.99.0.2"

// wans counts the links that were made, to give each its own name.
var wans atomic.Int32

// A wan is two network namespaces, joined by linkemu with a round trip of 100 ms.
type wan struct {
	t         *trial
	near, far string
	emulator  *os.Process
}

// newWAN makes a link that loses a percentage of its packets. tcp is linkemu's flag of that name.
func newWAN(t *trial, mbit, loss int, tcp string) wan {
	name := fmt.Sprint("pr", os.Getpid(), "n", wans.Add(1))
	return wan{t, name + "-a", name + "-b", t.daemon("ready", t.binary(linkemuPackage),
		"-name", name, "-rtt", "100ms", "-mbit", strconv.Itoa(mbit), "-loss", strconv.Itoa(loss), "-tcp", tcp)}
}

// carried returns the IP bytes that have crossed the link either way, as the near end's interface counts them.
func (w wan) carried() (bytes float64) {
	counters := "/sys/class/net/" + w.near + "/statistics/"
	out, err := exec.Command("ip", "netns", "exec", w.near, "cat", counters+"rx_bytes", counters+"tx_bytes").Output()
	w.t.must(err)
	for count := range strings.FieldsSeq(string(out)) {
		bytes += w.t.number(count)
	}
	return bytes
}

// chain starts a node at each end. channel holds any settings of their channel.
func (w wan) chain(channel string) chain {
	n := rig.New(w.t, `
network: bench
topology: tree
nodes:
  hq: {listen: "`+farHost+`:7400", client: $hq, queues: {orders: {}, files: {inbox: in}}}
  shop: {parent: hq, client: $shop, uplink: {`+channel+`}}
`)
	c := chain{w.t, n, n.Node("shop"), n.Node("hq")}
	c.from.Namespace, c.to.Namespace = w.near, w.far
	for _, node := range []*rig.Node{c.to, c.from} {
		w.expose(node.Namespace, node.Client)
		w.t.start(n, node.Name)
	}
	c.from.AwaitChannel("hq", "up")
	return c
}

// natsChain starts a NATS server at the far end, and its leaf node at the near one.
func (w wan) natsChain() natsChain {
	hub := &natsServer{t: w.t, domain: "hq", client: rig.Address(), leaf: farHost + ":7422"}
	leaf := &natsServer{t: w.t, domain: "shop", client: rig.Address(), leaf: rig.Address()}
	w.expose(w.far, hub.client)
	w.expose(w.near, leaf.client)
	hub.start(natsDefault, nil, "ip", "netns", "exec", w.far)
	leaf.start(natsDefault, hub, "ip", "netns", "exec", w.near)
	leaf.addStream(nil)
	hub.addStream(leaf)
	return natsChain{leaf, hub}
}

// expose passes connections to a loopback address on to the same address in a namespace.
func (w wan) expose(namespace, address string) {
	front, err := net.Listen("tcp", address)
	w.t.must(err)
	w.t.Cleanup(func() { front.Close() })
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // either end may go away
		to.Close()
	}
	go func() {
		for {
			in, err := front.Accept()
			if err != nil {
				return
			}
			if out, err := within(namespace, net.Dial, address); err != nil {
				in.Close()
			} else {
				go pass(out, in)
				go pass(in, out)
			}
		}
	}()
}

// within opens a TCP socket in a namespace.
func within[S any](namespace string, open func(network, address string) (S, error), address string) (socket S, err error) {
	file, err := os.Open("/var/run/netns/" + namespace)
	if err != nil {
		return socket, err
	}
	defer file.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good, so that the thread ends with this goroutine
		err = unix.Setns(int(file.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			socket, err = open("tcp", address)
		}
	}()
	<-done
	return socket, err
}
