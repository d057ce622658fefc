// Package push tests `config push` on the built binary.
package push

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) {
	rig.OwnMounts()
	rig.Main(m)
}

func TestAKillLeavesOneRevisionOrTheOther(t *testing.T) {
	d := newDesk(t, twoShops, "hq", "a")
	interruptPushes(d, d.Node("a").Kill)
}

func TestAPowerLossLeavesOneRevisionOrTheOther(t *testing.T) {
	d := newDesk(t, twoShops, "hq")
	d.install("a")
	disk := rig.NewDisk(t, d.Path("sites", "a", "data"))
	d.Start("a")
	interruptPushes(d, func() { disk.LosePower(d.Node("a")) })
}

// interruptPushes strikes a shop at moments spread over the time that it takes to fetch and apply a revision. The shop
// then starts while it cannot reach hq, and must run all of one file.
func interruptPushes(d *desk, strike func()) {
	t, hq, shop := d.t, d.Node("hq"), d.Node("a")
	d.push()
	d.await(1, revision.Current, "a")
	random := rand.New(rand.NewPCG(1, 2))
	for serial := uint64(2); serial < 8; serial++ {
		before := shop.Status().ConfigDigest
		d.run("channel", "pause", "a")
		d.edit("{remote: sales@hq}\n", fmt.Sprintf("{remote: sales@hq}\n      q%d: {}\n", serial))
		d.push()
		d.await(serial, revision.Current, "hq")
		d.run("channel", "resume", "a")
		hq.AwaitChannel("a", "up")
		time.Sleep(time.Duration(random.IntN(1<<serial)) * 200 * time.Microsecond) // when to strike; any moment must do
		strike()
		d.run("channel", "pause", "a")
		shop.Start()
		if digest := shop.Status().ConfigDigest; digest != before && digest != hq.Status().ConfigDigest {
			t.Fatalf("after revision %d the shop runs neither file", serial)
		}
		d.run("channel", "resume", "a")
		d.await(serial, revision.Current, "a")
	}
	// What a node has reported as current is on its disk.
	d.run("channel", "pause", "a")
	strike()
	shop.Start()
	if !hasQueue(shop, "q7") {
		t.Error("the shop has lost a revision that it had confirmed")
	}
}

func TestWaitEndsThoughTheManagingNodeHangs(t *testing.T) {
	d := newDesk(t, twoShops, "hq")
	hq := d.Node("hq")
	defer hq.Signal(syscall.SIGCONT)
	rig.Until(t, func() error { // on a stalled machine, the wait may be over before the node hangs
		hq.Signal(syscall.SIGCONT)
		push := d.Command(append([]string{"config", "push", "--yes", "--wait", "1s", "-s", hq.Client}, d.login...)...)
		notes, err := push.StderrPipe()
		rig.Must(t, err)
		rig.Must(t, push.Start())
		last := ""
		for lines := bufio.NewScanner(notes); lines.Scan(); {
			if last = lines.Text(); strings.HasPrefix(last, "Waiting") {
				hq.Signal(syscall.SIGSTOP)
			}
		}
		if err := push.Wait(); push.ProcessState.ExitCode() != 3 || !strings.Contains(last, "hq has stopped answering") {
			return fmt.Errorf("%w: %s", err, last)
		}
		return nil
	})
}
