package operate

import (
	"os"
	"runtime"
	"testing"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

const withTLS = "network: acme\nnodes:\n  hq: {client: $hq, tls: true, queues: {orders: {}}}\n"

func TestTheCommandLineTrustsTheSystemsRoots(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux lets a variable name the system's roots")
	}
	network, nodes := rig.StartAll(t, withTLS, "hq")
	rig.Refused(t, nodes[0].Try(nil, "status", "--ca", "system"), 3, "unknown authority")
	for _, args := range [][]string{{"put", "orders", "one"}, {"queue", "ls"}} {
		cmd := network.Command(append(args, "--ca", "system", "-s", nodes[0].Client)...)
		cmd.Env = append(cmd.Env, "SSL_CERT_FILE="+network.Path("pki", "ca.crt"))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v: %s", args[0], err, out)
		}
	}
}

func TestARunningApplicationOutlastsAChangeOfCA(t *testing.T) {
	network, nodes := rig.StartAll(t, withTLS, "hq")
	hq, trusted := nodes[0], network.Path("application.crt")
	rig.CopyFile(t, network.Path("pki", "ca.crt"), trusted)
	rig.CopyFile(t, trusted, network.Path("old.crt"))
	c, err := client.Dial(t.Context(), hq.Client, client.Options{CAFile: trusted, Reconnect: rig.Patience})
	rig.Must(t, err)
	defer c.Close()
	for _, step := range []string{"add", "switch", "drop"} {
		rig.Mentions(t, network.Run("cert", "change-ca", step).Err, "Applications at 1 node")
		rig.Restart(hq)
		_, err := c.Put(rig.Patient(t), client.Message{Queue: "orders"})
		rig.Must(t, err)
		rig.CopyFile(t, network.Path("pki", "ca.crt"), trusted+".new")
		rig.Must(t, os.Rename(trusted+".new", trusted))
	}
	rig.Refused(t, hq.Try(nil, "status", "--ca", "old.crt"), 3, "ca.crt")
}
