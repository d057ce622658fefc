package service

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const network = `network: acme
nodes:
  hq:
    listen: $LISTEN
    client: $hq
    queues:
      sales: {inbox: in}
  shop:
    parent: hq
    client: $shop
    queues:
      sales: {remote: sales@hq, outbox: out}
      prices: {inbox: {dir: "/srv/100% till/in", path: "{origin}/{name}"}}
topology: tree
`

// A machine is a root folder, with this machine's programs and a stand-in for systemctl.
type machine struct {
	t    *testing.T
	root string
}

func newMachine(t *testing.T) machine {
	rig.Needs(t, "the right to mount, which root has", "unshare", "--mount", "true")
	rig.Needs(t, "useradd and setpriv", "which", "useradd", "setpriv")
	m := machine{t, t.TempDir()}
	rig.Must(t, os.Chmod(m.root, 0o755))
	rig.CopyFile(t, rig.Binary, m.path("postroad"))
	rig.Must(t, os.Chmod(m.path("postroad"), 0o755))
	t.Cleanup(func() { m.try("systemctl stop") })
	return m
}

func (m machine) path(name string) string { return filepath.Join(m.root, name) }

// try runs a shell command in the machine, as root.
func (m machine) try(script string) rig.Result {
	var out, errs bytes.Buffer
	cmd := exec.Command("unshare", "--mount", "sh", "testdata/enter.sh", m.root, script)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); cmd.ProcessState == nil {
		m.t.Fatal(err)
	}
	return rig.Result{Out: out.String(), Err: errs.String(), Code: cmd.ProcessState.ExitCode()}
}

func (m machine) run(script string) rig.Result {
	m.t.Helper()
	r := m.try(script)
	if r.Code != 0 {
		m.t.Fatalf("%s: %+v\n%s", script, r, m.try("cat /journal").Out)
	}
	return r
}

// asApplication is a prefix for commands of a user who has joined the service's group.
const asApplication = "setpriv --reuid 2000 --regid 2000 --groups postroad "

func TestASiteInOneCommand(t *testing.T) {
	m := newMachine(t)
	n, hq, shop := rig.TwoNodes(t, network)
	hq.Start()
	n.Run("config", "bundle", "--node", "shop", "-o", m.path("shop.tar.gz"))
	rig.Mentions(t, m.run("umask 077; /postroad service install shop.tar.gz").Out, "certificate", "line to hq", "running version")
	rig.Mentions(t, m.run("cat /etc/systemd/system/postroad.service").Out, `ReadWritePaths="-/srv/100%% till/in"`, "Restart=always")
	if _, err := exec.LookPath("systemd-analyze"); err == nil {
		if r := m.run("systemd-analyze verify --recursive-errors=no --man=no /etc/systemd/system/postroad.service"); strings.Contains(r.Err, "postroad.service") {
			t.Errorf("systemd objects to the unit: %s", r.Err)
		}
	}

	// An application sends a file and takes one away, and can read neither keys nor data.
	m.run(asApplication + "sh -c 'umask 027; echo sold >/var/lib/postroad/out/day.csv'")
	hq.Run("put", "prices@shop", "tea", "--name", "list")
	for _, path := range []string{n.Path("in", "day.csv"), m.path("srv/100% till/in/hq/list")} {
		rig.Until(t, func() error { _, err := os.Stat(path); return err })
	}
	m.run(asApplication + "sh -c 'cd /srv/100*/in && cat hq/list && rm hq/list'")
	for _, name := range []string{"pki/shop.key", "network.yaml", "data/shop/node.json"} {
		rig.Refused(t, m.try(asApplication+"cat /var/lib/postroad/"+name), 1, "Permission denied")
	}

	// Another node's bundle leaves the service alone.
	n.Run("config", "bundle", "--node", "hq", "-o", m.path("hq.tar.gz"))
	rig.Refused(t, m.try("postroad service install hq.tar.gz"), 2, "runs another node")

	// A reload fails for a sound file that the node refuses.
	m.run("systemctl reload")
	m.run("echo 'data: elsewhere' >>/var/lib/postroad/network.yaml")
	rig.Refused(t, m.try("systemctl reload"), 2, "`data` of node shop has changed")

	// Messages outlast a second install, and the removal.
	hq.Stop()
	shop.Run("put", "sales", "kept", "--name", "kept")
	rig.Refused(t, m.try("/postroad service install shop.tar.gz"), 1, "checks failed")
	rig.Mentions(t, m.run("postroad service remove").Out, "is kept")
	rig.Refused(t, shop.Try(nil, "status"), 3)
	rig.Refused(t, m.try("postroad service remove"), 1, "none to remove")
	hq.Start()
	m.run("postroad service install shop.tar.gz")
	rig.Until(t, func() error { _, err := os.Stat(n.Path("in", "kept")); return err })
}

func TestAServiceIsConvertedToAReplica(t *testing.T) {
	m := newMachine(t)
	const head = "network: acme\nnodes:\n  hq:\n    queues: {orders: {}}\n"
	n := rig.New(t, head+"    client: $hq\n")
	n.Run("config", "bundle", "--node", "hq", "-o", m.path("single.tar.gz"))
	m.run("/postroad service install single.tar.gz")
	n.Node("hq").Run("put", "orders", "kept")

	n.Write(head + "    replicas: " + rig.ReplicasOf("hq", []string{"a", "b", "c"}) + "\n")
	n.Run("config", "bundle", "--node", "hq", "-o", m.path("hq.tar.gz"))
	rig.Refused(t, m.try("postroad service install hq.tar.gz"), 2, "with --replica")
	for range 2 {
		rig.Mentions(t, m.run("postroad service install hq.tar.gz --replica b --init").Out, "b leader")
	}
	rig.Drain(t, n.Replica("hq", "b"), "orders", []string{"kept"})
}

func TestARefusedInstallChangesNothing(t *testing.T) {
	m := newMachine(t)
	n, _, _ := rig.TwoNodes(t, network)
	n.Run("config", "bundle", "--node", "shop", "-o", m.path("shop.tar.gz"))
	rig.CopyFile(t, n.Path("network.yaml"), m.path("network.yaml"))
	m.run("head -c -6 shop.tar.gz >short.tar.gz; tar -czf keyless.tar.gz network.yaml; ln -s x link; tar -czf link.tar.gz link; chmod 644 *.gz")
	for arguments, want := range map[string]string{
		"network.yaml":                       "not a whole bundle",
		"short.tar.gz":                       "not a whole bundle",
		"link.tar.gz":                        "not a plain file",
		"keyless.tar.gz":                     "no node's key",
		"shop.tar.gz --init":                 "has no `replicas`",
		"shop.tar.gz --allow-dir /home/till": "/home is hidden",
	} {
		rig.Refused(t, m.try("/postroad service install "+arguments), 2, want)
	}
	rig.Refused(t, m.try("setpriv --reuid 2000 /postroad service install shop.tar.gz"), 1, "sudo")
	if r := m.run("find /var/lib /etc/systemd/system /usr/local/bin /tmp -mindepth 1"); r.Out != "" {
		t.Errorf("it left %s", r.Out)
	}
}
