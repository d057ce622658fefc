package push

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/revision"
)

// The history keeps this much of a revision's preview.
const (
	maxSummaryLines = 20
	maxSummaryRunes = 200
)

// A draft is the next revision before it is signed, with what it is compared to.
type draft struct {
	network *plan.Network // the file to push
	targets []string      // the nodes that are to run it, sorted
	serial  uint64
	public  *pki.Public
	signer  *x509.Certificate

	previous *revision.Signed         // the managing node's latest; nil before the first push
	local    *revision.Signed         // the latest that was pushed from this pki folder, or nil
	files    map[uint64]*plan.Network // the earlier files, by serial
	reports  map[string]revision.Report
}

func newDraft(network *plan.Network, base admin.ConfigBase, reports []revision.Report, to []string) (*draft, error) {
	d := &draft{network: network, serial: 1, files: map[uint64]*plan.Network{}, reports: map[string]revision.Report{}}
	for _, r := range reports {
		d.reports[r.Node] = r
	}
	var err error
	d.local, err = LastPushed(network)
	if err == nil && len(base.Packed) > 0 {
		d.previous, err = revision.Unpack(base.Packed, nil)
	}
	if err != nil {
		return nil, err
	}
	// A managing node that has lost its data may lack a revision that other nodes have.
	for _, s := range []*revision.Signed{d.local, d.previous} {
		if s != nil {
			d.serial = max(d.serial, s.Serial+1)
		}
	}
	if err := cmp.Or(d.readFiles(base.OwnFile), d.chooseTargets(to)); err != nil {
		return nil, err
	}
	_, d.signer, err = pki.SignAsCA(network, nil)
	if err != nil {
		return nil, exit.With(exit.Usage, err)
	}
	return d, cmp.Or(d.loadCertificates(), d.checkFixed())
}

// LastPushed returns the latest revision that was pushed from a network's pki folder, or nil.
func LastPushed(network *plan.Network) (*revision.Signed, error) {
	path := pki.RevisionPath(network.PKIDir)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	s, err := revision.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; remove it", path, err)
	}
	return s, nil
}

// readFiles parses the files that nodes run now. The managing node's own stands in for each node's own.
func (d *draft) readFiles(own []byte) error {
	files := []revision.File{{Text: own}}
	if d.previous != nil {
		files = append(files, d.previous.Files...)
	}
	for _, f := range files {
		if len(f.Text) == 0 {
			continue
		}
		loaded, err := config.Parse(d.network.File, f.Text)
		if err != nil {
			// Wrapped, it would be printed as mistakes in the operator's own file.
			return fmt.Errorf("this release cannot read the file that the network runs now; upgrade it: %s", err.Error())
		}
		d.files[f.Serial] = plan.Open(loaded)
	}
	if d.files[0] == nil && d.previous != nil {
		d.files[0] = d.files[d.previous.Serial]
	}
	if d.files[0] == nil {
		return errors.New("the managing node has not said which file it runs; try again")
	}
	return nil
}

func (d *draft) chooseTargets(patterns []string) error {
	for _, pattern := range patterns {
		if !slices.ContainsFunc(d.network.Nodes, func(n *plan.Node) bool { return d.network.MatchNode([]string{pattern}, n.Name) }) {
			return exit.Usagef("--to %q matches no node of %s; give a name, a name with *, or role:NAME", pattern, d.network.File)
		}
	}
	for _, name := range d.network.NodeNames() {
		// A new node has no earlier file to stay on.
		if len(patterns) == 0 || d.network.MatchNode(patterns, name) || d.before(name).Node(name) == nil {
			d.targets = append(d.targets, name)
		}
	}
	return nil
}

func (d *draft) isTarget(node string) bool {
	_, found := slices.BinarySearch(d.targets, node)
	return found
}

// before returns the file that a node was last told to run. For a new node it is the latest, which lacks the node.
func (d *draft) before(node string) *plan.Network {
	if d.previous == nil {
		return d.files[0]
	}
	if m, found := d.previous.Member(node); found {
		return d.files[d.previous.Files[m.File].Serial]
	}
	return d.files[d.previous.Serial]
}

// after returns the file that a node is to run.
func (d *draft) after(node string) *plan.Network {
	if d.isTarget(node) {
		return d.network
	}
	return d.before(node)
}

// newClientAddress returns where the managing node is to serve clients, or "" if that stays as it is.
func (d *draft) newClientAddress() string {
	manager := d.network.ManagedFrom
	was, now := d.before(manager).Node(manager), d.after(manager).Node(manager)
	if was == nil || was.Client == now.Client {
		return ""
	}
	return cmp.Or(now.Client, plan.DefaultClient)
}

// members returns the nodes of the file, and those that it lacks but that nodes outside --to still have as neighbours.
func (d *draft) members() []string {
	names := d.network.NodeNames()
	for _, name := range d.network.NodeNames() {
		if !d.isTarget(name) {
			names = append(names, d.before(name).Neighbours(name)...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// loadCertificates reads the pki folder. Where a later certificate has been pushed from another one, that stays.
func (d *draft) loadCertificates() (err error) {
	d.public, err = pki.LoadPublic(d.network)
	if err != nil {
		return exit.With(exit.Usage, err)
	}
	for _, name := range d.members() {
		own, pushed := d.public.Nodes[name], d.pushedCertificate(name)
		if pushed != nil && (own == nil && d.network.Node(name) == nil || own != nil && pushed.NotBefore.After(own.NotBefore)) &&
			pki.Issuer(d.public.Authorities, pushed) != nil && !slices.Contains(d.network.Revoked, pki.Serial(pushed)) {
			d.public.Nodes[name] = pushed
		}
	}
	return nil
}

// pushedCertificate returns a node's certificate in the previous revision, or nil.
func (d *draft) pushedCertificate(node string) *x509.Certificate {
	if d.previous == nil {
		return nil
	}
	m, _ := d.previous.Member(node)
	if cert, err := x509.ParseCertificate(m.Certificate); err == nil {
		return cert
	}
	return nil
}

func (d *draft) checkFixed() error {
	for _, name := range d.targets {
		before := d.before(name)
		if before.Node(name) == nil {
			continue
		}
		// The managing node's own file shows that the sites have been given the change by hand.
		own := d.files[0]
		if err := revision.CheckFixed(before, d.network, name); err != nil && (own.Node(name) == nil || revision.CheckFixed(own, d.network, name) != nil) {
			return exit.With(exit.Usage, err)
		}
		if err := d.network.Node(name).CheckUnitsKept(before.Node(name)); err != nil {
			return exit.With(exit.Usage, err)
		}
	}
	return nil
}

// checkSeen refuses to undo a revision that this pki folder knows nothing of.
func (d *draft) checkSeen(after uint64) error {
	p := d.previous
	if p == nil || d.local != nil && (d.local.Hash == p.Hash || d.local.Serial > p.Serial) || after == p.Serial || bytes.Equal(p.Files[0].Text, d.network.Text) {
		return nil
	}
	return fmt.Errorf("%s pushed revision %d from elsewhere, on %s, and this push could undo that; "+
		"bring what `postroad config show` prints into your file, and add --after %[2]d", p.By, p.Serial, p.Time.Local().Format(time.DateTime))
}

// sign makes the revision, with the certificates that the pki folder has now.
func (d *draft) sign(by string, changes []string, rollbackAfter time.Duration) (*revision.Signed, error) {
	if err := d.loadCertificates(); err != nil {
		return nil, err
	}
	file := revision.File{Serial: d.serial, Time: time.Now(), Text: d.network.Text, Digest: d.network.Digest}
	for _, u := range d.network.Users {
		file.Logins = append(file.Logins, revision.Login{Name: u.Name, PasswordHash: u.PasswordHash})
	}
	r := &revision.Revision{
		Network: d.network.Name, Serial: d.serial, Time: file.Time, By: by, Summary: summary(changes), RollbackAfter: rollbackAfter,
		Files: []revision.File{file}, Revoked: d.network.Revoked,
	}
	if d.previous != nil {
		r.Parent = d.previous.Hash
	}
	for _, ca := range d.public.Authorities {
		r.Authorities = append(r.Authorities, ca.Raw)
	}
	for _, name := range d.members() {
		m := revision.Member{Name: name}
		if cert := d.public.Nodes[name]; cert != nil {
			m.Certificate = cert.Raw
		}
		if !d.isTarget(name) {
			m.File = d.keepFile(r, name)
		}
		r.Members = append(r.Members, m)
	}
	return revision.Sign(r, func(body []byte) ([]byte, error) {
		signature, _, err := pki.SignAsCA(d.network, body)
		return signature, err
	})
}

// keepFile adds the file that a node stays on to r, unless it is there, and returns its index.
func (d *draft) keepFile(r *revision.Revision, node string) int {
	var kept revision.File
	if d.previous != nil {
		kept = d.previous.FileFor(node)
	}
	if i := slices.IndexFunc(r.Files, func(f revision.File) bool { return f.Serial == kept.Serial }); i >= 0 {
		return i
	}
	r.Files = append(r.Files, kept)
	return len(r.Files) - 1
}

func summary(changes []string) (short []string) {
	for i, change := range changes {
		if i == maxSummaryLines {
			return append(short, fmt.Sprintf("And %d more changes.", len(changes)-i))
		}
		short = append(short, fmt.Sprintf("%.*s", maxSummaryRunes, change))
	}
	return short
}
