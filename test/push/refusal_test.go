package push

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/internal/wire"
	"github.com/postroad-mq/postroad/test/rig"
)

// signWith returns a function that signs with the CA beside a network file.
func signWith(t *testing.T, path string) func([]byte) ([]byte, error) {
	network, err := config.Load(path)
	rig.Must(t, err)
	return func(body []byte) ([]byte, error) {
		signature, _, err := pki.SignAsCA(plan.Open(network), body)
		return signature, err
	}
}

func TestBadRevisionsAreRefusedAndRecorded(t *testing.T) {
	d := newDesk(t, twoShops, "hq")
	hq := d.Node("hq")
	d.push()
	first, err := revision.Decode([]byte(d.read("pki", "revision")))
	rig.Must(t, err)
	other := &desk{Network: rig.New(t, twoShops), t: t}
	ours, strangers := signWith(t, d.Path("network.yaml")), signWith(t, other.Path("network.yaml"))
	next := func(sign func([]byte) ([]byte, error), change func(*revision.Revision)) *revision.Signed {
		r := first.Revision
		r.Serial, r.Parent, r.Files = 2, first.Hash, []revision.File{{Serial: 2, Text: bytes.ReplaceAll(r.Files[0].Text, []byte("sales"), []byte("other"))}}
		change(&r)
		s, err := revision.Sign(&r, sign)
		rig.Must(t, err)
		return s
	}
	same := func(*revision.Revision) {}
	good := next(ours, same)
	operator, err := wire.DialOperator(t.Context(), wire.Target{Addresses: hq.Client})
	rig.Must(t, err)
	defer operator.Close()
	bad := []struct {
		s    *revision.Signed
		want string
	}{
		{next(func([]byte) ([]byte, error) { return nil, nil }, same), "not signed"},
		{next(strangers, same), "not signed"},
		{next(func([]byte) ([]byte, error) { return good.Signature, nil }, func(r *revision.Revision) { r.By = "someone else" }), "altered"},
		{next(ours, func(r *revision.Revision) { r.Network = "other" }), `for the network "other"`},
		{next(ours, func(r *revision.Revision) { r.Parent = revision.Hash{1} }), "does not follow revision 1"},
		{first, "not newer"},
		{&revision.Signed{Bytes: good.Bytes[:200]}, "not a revision"},
	}
	for _, c := range bad {
		packed, err := revision.Pack(c.s, nil)
		rig.Must(t, err)
		if _, err := admin.PushConfig.Call(t.Context(), operator.Call, admin.PackedRevision{Packed: packed}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	rig.Until(t, func() error {
		if hq.Try(nil, "get", "sys.events", "--peek", "--name", "revision_refused", "-n", "7").Code != 0 {
			return errors.New("not every refusal is an event")
		}
		return nil
	})

	// A shop that also trusts another CA offers hq a revision which that one has signed.
	d.install("a")
	foreign := next(strangers, func(r *revision.Revision) { r.Serial, r.Files[0].Serial = 9, 9 })
	rig.Must(t, os.WriteFile(d.Path("sites", "a", "pki", "revision"), foreign.Bytes, 0o600))
	rig.Must(t, os.WriteFile(d.Path("sites", "a", "pki", "ca.crt"), []byte(d.read("pki", "ca.crt")+other.read("pki", "ca.crt")), 0o600))
	d.Start("a")
	hq.AwaitLog("refused a revision from a: it is not signed")
	if history := rig.Ask(hq, admin.ConfigHistory, admin.None{}); len(history) != 1 || !hasQueue(hq, "sales") {
		t.Errorf("a bad revision has changed something: %+v", history)
	}
}
