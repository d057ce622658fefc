package doctor

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
)

// Verdict grades a finding.
type Verdict string

const (
	OK   Verdict = "ok"
	Warn Verdict = "warn"
	Fail Verdict = "fail"
)

// A Finding is the result of one check.
type Finding struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Text    string  `json:"text"` // with the remedy, unless all is well
}

func finding(check string, verdict Verdict, format string, args ...any) Finding {
	return Finding{check, verdict, fmt.Sprintf(format, args...)}
}

const (
	wantSocketBuffer = 7_500_000 // what quic-go asks the system for
	maxClockGap      = time.Minute
)

// Machine checks the node's certificate, its key, its disk and the system's network settings.
func Machine(network *plan.Network, node *plan.Node) []Finding {
	findings := []Finding{disk(node)}
	if len(network.Neighbours(node.Name)) > 0 || node.TLS != nil || len(node.Replicas) > 0 {
		findings = append(findings, certificate(network, node))
		findings = slices.Concat(findings, keyMode(node), socketBuffers(), bbr("/proc/sys/net/ipv4"))
	}
	return findings
}

func certificate(network *plan.Network, node *plan.Node) Finding {
	const check = "certificate"
	identity, err := pki.Load(network, node.Name)
	if err == nil {
		err = identity.Check(time.Now())
	}
	if err != nil {
		return finding(check, Fail, "%v", err)
	}
	if warning := cmp.Or(identity.Warning(time.Now()), identity.ListenerWarning(time.Now())); warning != "" {
		return finding(check, Warn, "%s", warning)
	}
	return finding(check, OK, "valid until %s", identity.Certificate().NotAfter.Format(time.DateOnly))
}

func disk(node *plan.Node) Finding {
	const check = "disk"
	dir := node.DataDir // which may not have been made yet
	free, err := durable.FreeDisk(dir)
	for ; os.IsNotExist(err) && filepath.Dir(dir) != dir; free, err = durable.FreeDisk(dir) {
		dir = filepath.Dir(dir)
	}
	var verdict Verdict
	switch {
	case err != nil:
		return finding(check, Fail, "%s cannot be examined: %v; run this as the node's user", dir, err)
	case free <= node.MinFreeDisk:
		verdict = Fail
	case free < 4*node.MinFreeDisk:
		verdict = Warn
	default:
		return finding(check, OK, "%s free for %s", names.FormatSize(free), node.DataDir)
	}
	return finding(check, verdict, "only %s free for %s, and puts stop at %s; free some space",
		names.FormatSize(free), node.DataDir, names.FormatSize(node.MinFreeDisk))
}

// socketBuffers has nothing to say where the system does not show them as Linux does.
func socketBuffers() (findings []Finding) {
	for _, name := range []string{"rmem_max", "wmem_max"} {
		text, _ := os.ReadFile("/proc/sys/net/core/" + name)
		size, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		if err == nil && size < wantSocketBuffer {
			findings = append(findings, finding("socket buffers", Warn,
				"net.core.%s is %d, which can cost packets on fast links; run `sysctl -w net.core.%[1]s=%[3]d`", name, size, wantSocketBuffer))
		} else if err == nil {
			findings = append(findings, finding("socket buffers", OK, "net.core.%s is %d", name, size))
		}
	}
	return findings
}

// keyMode warns of a key that others may read. Windows has no such mode.
func keyMode(node *plan.Node) []Finding {
	_, _, key := pki.Files(node)
	info, err := os.Stat(key)
	if err != nil || runtime.GOOS == "windows" || info.Mode().Perm()&0o044 == 0 {
		return nil
	}
	return []Finding{finding("key", Warn,
		"others than its owner may read %s; make the node's user its owner, and run `chmod 600` on it", key)}
}

// bbr checks that a process without privileges may choose BBR, by the settings that Linux shows in dir.
func bbr(dir string) []Finding {
	const check, cost = "bbr", "so large files are slow on a line that loses packets"
	allowed, err := os.ReadFile(filepath.Join(dir, "tcp_allowed_congestion_control"))
	if err != nil {
		return nil // Another system, or a container that does not show it.
	}
	if slices.Contains(strings.Fields(string(allowed)), "bbr") {
		return []Finding{finding(check, OK, "TCP may use it")}
	}
	loaded, err := os.ReadFile(filepath.Join(dir, "tcp_available_congestion_control"))
	if err == nil && slices.Contains(strings.Fields(string(loaded)), "bbr") {
		return []Finding{finding(check, Warn, "it is not allowed, %s; add bbr to the sysctl net.ipv4.tcp_allowed_congestion_control", cost)}
	}
	return []Finding{finding(check, Warn, "it is not loaded, %s; run `modprobe tcp_bbr`", cost)}
}

// Lines tries each address that the node dials, by UDP and by TCP.
func Lines(ctx context.Context, network *plan.Network, node *plan.Node) []Finding {
	type line struct {
		channel *plan.Channel
		address string
	}
	var lines []line
	for _, c := range network.ChannelsOf(node.Name) {
		for _, l := range c.LinesFrom(node.Name) {
			lines = append(lines, line{c, l.Address})
		}
	}
	findings := make([]Finding, len(lines))
	var group errgroup.Group
	group.SetLimit(16)
	for i, l := range lines {
		group.Go(func() error {
			findings[i] = judgeLine(l.channel.Peer(node.Name), l.address, l.channel.Transport,
				probeUDP(ctx, l.address), probeTCP(ctx, l.address))
			return nil
		})
	}
	_ = group.Wait() // no probe returns an error
	return withoutFollowers(network, findings)
}

func judgeLine(peer, address string, transport plan.Transport, udp, tcp error) Finding {
	check := lineCheck(peer)
	switch {
	case udp == nil && tcp == nil:
		return finding(check, OK, "%s answers by UDP and TCP", address)
	case udp != nil && tcp != nil:
		return finding(check, Fail, "%s answers neither by UDP nor by TCP (%v); check that %s runs, and the firewalls between",
			address, tcp, peer)
	}
	blocked, cause, needs := "UDP", udp, plan.QUIC
	if tcp != nil {
		blocked, cause, needs = "TCP", tcp, plan.TCP
	}
	verdict := map[plan.Transport]Verdict{needs: Fail, plan.Auto: Warn}[transport]
	if verdict == "" {
		return finding(check, OK, "%s answers, though not by %s, which this channel does not use", address, blocked)
	}
	return finding(check, verdict, "%s does not answer by %s (%v); open that port for UDP and TCP", address, blocked, cause)
}

// Running checks what only the running node knows: its own file, and each neighbour's file and clock.
func Running(network *plan.Network, node *plan.Node, s *admin.Status) []Finding {
	if s.Node != node.Name {
		return []Finding{finding("node", Fail, "the node at that client address is %s; name the address of %s with -s", s.Node, node.Name)}
	}
	findings := []Finding{finding("node", OK, "running version %s with this network file", s.Version)}
	if s.ConfigDigest != network.Digest {
		findings[0] = finding("node", Warn, "running with another network file than this one; run `postroad reload`")
	}
	findings = append(findings, majority(s.Replicas)...)
	for _, c := range s.Channels {
		check, gap := "channel to "+c.Peer, time.Duration(math.Abs(c.ClockSeconds)*float64(time.Second))
		switch {
		case c.State == "down":
			findings = append(findings, finding(check, Fail, "down: %s", c.LastError))
			continue
		case c.State != "up":
			findings = append(findings, finding(check, OK, "%s, so its file and clock are not known", c.State))
			continue
		case c.ConfigDigest != s.ConfigDigest:
			findings = append(findings, finding(check, Warn, "%s runs a different network file; `postroad status` says which is newer, and what to do", c.Peer))
		default:
			findings = append(findings, finding(check, OK, "up over %s, with the same network file", c.Transport))
		}
		check = "clock of " + c.Peer
		if gap > maxClockGap {
			findings = append(findings, finding(check, Warn,
				"differs by %s; messages do not mind, but certificates and schedules do, so run NTP", gap.Round(time.Second)))
		} else {
			findings = append(findings, finding(check, OK, "differs by %s", gap.Round(time.Millisecond)))
		}
	}
	return findings
}
