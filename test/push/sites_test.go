package push

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/test/rig"
)

// A desk is the operator's folder, with the network file and ca.key. Every node runs in a folder of its own, from a
// bundle.
type desk struct {
	*rig.Network
	t     *testing.T
	text  string   // the network file
	login []string // flags for the commands that talk to hq
}

const twoShops = `network: acme
topology: star
hub: hq
managed_from: hq
roles:
  shop:
    queues:
      sales: {remote: sales@hq}
nodes:
  hq: {listen: $listen, client: $hq, queues: {sales: {}}}
  a: {role: shop, client: $a}
  b: {role: shop, client: $b}
`

func newDesk(t *testing.T, text string, sites ...string) *desk {
	t.Parallel()
	d := &desk{Network: rig.New(t, text), t: t, text: text}
	d.install(sites...)
	d.Start(sites...)
	return d
}

// install unpacks each node's bundle at its site.
func (d *desk) install(sites ...string) {
	for _, name := range sites {
		zipped, err := gzip.NewReader(strings.NewReader(d.Run("config", "bundle", "--node", name, "-o", "-").Out))
		rig.Must(d.t, err)
		for archive := tar.NewReader(zipped); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			rig.Must(d.t, err)
			content, err := io.ReadAll(archive)
			path := d.Path("sites", name, header.Name)
			rig.Must(d.t, errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)))
		}
		d.Node(name).File = filepath.Join("sites", name, "network.yaml")
	}
}

// edit replaces passages of the operator's file, given in pairs.
func (d *desk) edit(pairs ...string) {
	d.t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		rig.Mentions(d.t, d.text, pair[0])
		d.text = strings.Replace(d.text, pair[0], pair[1], 1)
	}
	d.WriteAs("network.yaml", d.text)
}

func (d *desk) try(args ...string) rig.Result {
	return d.Node("hq").Try(nil, append(args, d.login...)...)
}

func (d *desk) run(args ...string) string {
	d.t.Helper()
	return d.Node("hq").Run(append(args, d.login...)...).Out
}

func (d *desk) push(flags ...string) string {
	d.t.Helper()
	return d.run(append([]string{"config", "push", "--yes"}, flags...)...)
}

// await waits until `config status` shows the nodes on a revision and in a state, and returns the last one's row.
func (d *desk) await(serial uint64, state revision.State, nodes ...string) (row revision.Report) {
	d.t.Helper()
	rig.Until(d.t, func() error {
		var rows []revision.Report
		if r := d.try("config", "status", "--json"); json.Unmarshal([]byte(r.Out), &rows) != nil {
			return errors.New(r.Err)
		}
		for _, node := range nodes {
			i := slices.IndexFunc(rows, func(r revision.Report) bool { return r.Node == node })
			if i < 0 || rows[i].Revision != serial || rows[i].State != state {
				return fmt.Errorf("%s is not %s on revision %d: %+v", node, state, serial, rows)
			}
			row = rows[i]
		}
		return nil
	})
	return row
}

func (d *desk) read(parts ...string) string {
	content, err := os.ReadFile(d.Path(parts...))
	rig.Must(d.t, err)
	return string(content)
}

func hasQueue(n *rig.Node, name string) bool {
	return strings.Contains(n.Run("queue", "ls", "--json").Out, `"name":"`+name+`"`)
}

func httpGet(t *testing.T, address, path string) string {
	response, err := http.Get("http://" + address + path)
	rig.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	rig.Must(t, err)
	return string(body)
}
