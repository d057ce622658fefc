//go:build linux

package main

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/internal/load"
)

const (
	mbitPerSecond = " Mbit/s"
	nameBBR       = "rsync over BBR"
	nameCUBIC     = "rsync over CUBIC"
	linkMbit      = 100
	pingInterval  = 20 * time.Millisecond
)

var (
	needLink      = []need{needRoot, needIP}
	needLinkRsync = []need{needRoot, needIP, needRsync}
)

var linkRows = []row{
	{
		name: "loss-1", needs: needLinkRsync, sides: []side{postroadOver(1, linkFile), rsyncOver(1, "bbr", linkFile)},
		lines: []line{
			{"A 128 MiB file at 100 Mbit/s, 100 ms, 1% loss", "postroad.mbit", mbitPerSecond, "rsync.mbit", nameBBR, atLeast(1.15), "A file at 1% loss"},
		},
	},
	{
		name: "loss-5", needs: needLinkRsync, sides: []side{postroadOver(5, linkFile), rsyncOver(5, "bbr", linkFile)},
		lines: []line{
			{"The same at 5% loss", "postroad.mbit", mbitPerSecond, "rsync.mbit", nameBBR, atLeast(1.5), "A file at 5% loss"},
		},
	},
	{
		name: "loss-5-cubic", needs: needLinkRsync,
		sides: []side{
			{"postroad", func(t *trial) figures { return linkFile(t).send(newWAN(t, linkMbit, 5, "lock cubic").chain("")) }},
			rsyncOver(5, "cubic", func(t *trial) cargo { return newCargo(t, 1, t.scaled(mebibyte/2)) }),
		},
		lines: []line{
			{work: "The same where BBR is not allowed", ours: "postroad.mbit", unit: mbitPerSecond, target: atLeast(60)},
			{"The same", "postroad.mbit", mbitPerSecond, "rsync.mbit", nameCUBIC, target{}, ""},
		},
	},
	{
		name: "loss-0", needs: needLinkRsync, sides: []side{{"postroad", fileAndUrgent}, rsyncOver(0, "cubic", linkFile)},
		lines: []line{
			{"The same with no loss", "postroad.mbit", mbitPerSecond, "rsync.mbit", nameCUBIC, atLeast(0.9), "A file with no loss"},
			{"Priority 9 messages meanwhile: 99th percentile", "postroad.p99", " ms", "postroad.idle", "the idle link's median", atMost(2), ""},
		},
	},
	{
		name: "share", needs: needLink, sides: []side{{"postroad", shareWithTCP}},
		lines: []line{
			{work: "What a CUBIC flow beside that file keeps of the link", ours: "postroad.tcp", unit: "%", target: atLeast(25)},
			{work: "What the file takes meanwhile", ours: "postroad.file", unit: "%"},
		},
	},
	{
		name: "small-files", needs: needLinkRsync, sides: []side{postroadOver(1, smallFiles), rsyncOver(1, "bbr", smallFiles)},
		lines: []line{
			{"10,000 files of 4 KiB at 1% loss", "postroad.seconds", " s", "rsync.seconds", nameBBR, atMost(1), "10,000 small files"},
		},
	},
	{
		name: "loss-messages", needs: needLink,
		sides: []side{
			{"postroad", func(t *trial) figures { return linkMessages.run(t, newWAN(t, linkMbit, 1, "cubic").chain("")) }},
			natsOver("bbr", linkMessages), natsOver("cubic", traffic{size: 1024, count: 1000}),
		},
		lines: []line{
			{"1 KiB messages at 100 Mbit/s, 100 ms, 1% loss", "postroad.rate", perSecond, "nats-bbr.rate", "NATS over BBR", atLeast(1.2), ""},
			{"The same", "postroad.rate", perSecond, "nats-cubic.rate", "NATS over CUBIC", atLeast(1.2), ""},
		},
	},
	{
		name: "cuts", needs: needLink, once: true, sides: []side{{"postroad", cutsAndKills}},
		lines: []line{
			{work: "128 MiB at 20 Mbit/s through 20 cuts and kills: extra bytes", ours: "postroad.extra", unit: "%", target: atMost(10)},
		},
	},
}

var linkMessages = traffic{size: 1024, count: 100_000}

func linkFile(t *trial) cargo   { return newCargo(t, 1, t.scaled(128*mebibyte)) }
func smallFiles(t *trial) cargo { return newCargo(t, t.scaled(10_000), 4096) }

func postroadOver(loss int, files func(*trial) cargo) side {
	return side{"postroad", func(t *trial) figures { return files(t).send(newWAN(t, linkMbit, loss, "cubic").chain("")) }}
}

func rsyncOver(loss int, tcp string, files func(*trial) cargo) side {
	return side{"rsync", func(t *trial) figures {
		w := newWAN(t, linkMbit, loss, tcp)
		return files(t).rsync(farHost+":873", []string{"ip", "netns", "exec", w.near}, []string{"ip", "netns", "exec", w.far})
	}}
}

func natsOver(tcp string, w traffic) side {
	return side{"nats-" + tcp, func(t *trial) figures { return w.run(t, newWAN(t, linkMbit, 1, tcp).natsChain()) }}
}

// fileAndUrgent times a file over the clean link, and urgent messages before and during it.
func fileAndUrgent(t *trial) figures {
	file, c := linkFile(t), newWAN(t, linkMbit, 0, "cubic").chain("")
	p := load.Putter{Client: t.dial(c.from), Message: client.Message{Queue: "orders@hq", Priority: new(9)}}
	consumer := c.consumer()
	warmUp(t, p, consumer)
	during := func(work func()) (times load.Latencies) {
		ctx, done := context.WithCancel(t.ctx)
		defer done()
		s := load.NewStream(100)
		pinged := t.background(func() (err error) {
			times, err = s.Paced(t.ctx, p, consumer, pingInterval, ctx.Done())
			return err
		})
		work()
		done()
		pinged()
		return times
	}
	idle := during(func() { t.pause(time.Second) })
	var got figures
	busy := during(func() { got = file.send(c) })
	got["idle"], got["p99"] = milliseconds(idle.Percentile(50)), milliseconds(busy.Percentile(99))
	return got
}

// shareWithTCP starts a TCP flow once the file is on its way, and counts both for as long as they overlap.
func shareWithTCP(t *trial) figures {
	const longest = 12 * time.Second // The file alone takes 11 s.
	file, w := linkFile(t), newWAN(t, linkMbit, 0, "cubic")
	c := w.chain("")
	listener, err := within(w.far, net.Listen, farHost+":5001")
	t.must(err)
	defer listener.Close()
	out, err := within(w.near, net.Dial, farHost+":5001")
	t.must(err)
	defer out.Close()
	in, err := listener.Accept()
	t.must(err)
	defer in.Close()

	file.put(c)
	var received atomic.Int64
	go pump(out.Write, new(atomic.Int64))
	go pump(in.Read, &received)
	start, landed := time.Now(), file.landed(c)
	t.await("the overlap", func() bool { return time.Since(start) > longest || landed() })
	overlap, tcp, ours := time.Since(start), received.Load(), c.to.Channel("shop").ReceivedBytes
	t.must(errors.Join(in.Close(), out.Close()))
	file.receive(c)
	return figures{"tcp": 100 * megabits(tcp, overlap) / linkMbit, "file": 100 * megabits(ours, overlap) / linkMbit}
}

// pump reads or writes until that fails, and counts the bytes.
func pump(move func([]byte) (int, error), count *atomic.Int64) {
	buf := make([]byte, 64<<10)
	for {
		n, err := move(buf)
		count.Add(int64(n))
		if err != nil {
			return
		}
	}
}

// cutsAndKills spreads faults over a file: a kill of the sender, a kill of the receiver and a cut, in turn.
func cutsAndKills(t *trial) figures {
	file, w := linkFile(t), newWAN(t, 20, 0, "cubic")
	c, faults := w.chain(""), t.scaled(20)
	file.put(c)
	var earlier int64 // what the sender's earlier processes sent
	for i := range faults {
		t.await("progress", func() bool { return earlier+c.sent() >= file.bytes*int64(i+1)/int64(faults+1) })
		switch i % 3 {
		case 0:
			earlier += c.sent()
			c.from.Kill()
			c.from.Start()
		case 1:
			c.to.Kill()
			c.to.Start()
		case 2:
			t.must(w.emulator.Signal(syscall.SIGUSR1))
			c.from.AwaitChannel("hq", "down")
			t.must(w.emulator.Signal(syscall.SIGUSR2))
		}
	}
	file.receive(c)
	return figures{"extra": extraPercent(earlier+c.sent(), file.bytes)}
}
