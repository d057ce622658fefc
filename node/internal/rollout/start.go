package rollout

import (
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/queue"
)

// Start is where a node stands when it starts.
type Start struct {
	self      string
	site      Site
	own, file *plan.Network // the node's own file, and the one to run
	progress  revision.Progress
	newest    *revision.Signed // nil if there is none
}

// Resume picks up where the node left off, given its own file and the notes of the unit that stores revisions.
// notes is nil if there are none.
func Resume(own *plan.Network, self string, site Site, notes queue.NoteReader) (*Start, error) {
	s := &Start{self: self, site: site, own: own, file: own, progress: revision.Progress{OwnDigest: own.Digest}}
	if notes == nil {
		return s, nil
	}
	// Revisions that were damaged on disk count as missing, and neighbours supply the newest again.
	if history := readHistory(notes); len(history) > 0 {
		s.newest = readRevision(notes, history[len(history)-1])
	}
	stored, found := queue.RevisionProgressTable.Get(notes, "")
	switch {
	case !found || s.newest == nil:
	case stored.OwnDigest != own.Digest:
		s.progress.Handled = stored.Handled
		// The stored digest may be that of another replica's file, so only a reload counts as an edit there. Otherwise
		// a failover to a machine with a later bundle would undo every push.
		if node := own.Node(self); node != nil && len(node.Replicas) > 0 && stored.Source != 0 {
			_ = s.resumeRevision(notes, stored) // it fails if the own file has changed what no push can, and that file then runs
		}
	case stored.Source == 0:
		s.progress = stored
	default:
		if err := s.resumeRevision(notes, stored); err != nil {
			return nil, fmt.Errorf("revision %d, which this node ran, cannot run now: %w", stored.Source, err)
		}
	}
	return s, nil
}

// resumeRevision goes on with the revision that ran, unless that is no longer stored.
func (s *Start) resumeRevision(notes queue.NoteReader, stored revision.Progress) error {
	source := findRevision(notes, stored.Source)
	if source == nil {
		return nil
	}
	file, err := s.site.read(s.own, s.self, source.FileFor(s.self))
	if err == nil {
		s.file, s.progress = file, stored
	}
	return err
}

// Network returns what the node is to run.
func (s *Start) Network() *plan.Network { return withCredentials(s.file, s.self, s.newest, s.progress) }

// read parses a pushed file as if it lay in the place of the node's own, and checks that the site allows it.
func (site Site) read(own *plan.Network, self string, file revision.File) (*plan.Network, error) {
	pushed, err := pushedFiles.parse(own.File, file)
	if err != nil {
		return nil, err
	}
	if _, err := pushed.FindNode(self); err != nil {
		return nil, err
	}
	if err := revision.CheckFixed(own, pushed, self); err != nil {
		return nil, err
	}
	return pushed, site.check(own, pushed, self)
}

// withCredentials returns a file with the newest revision's certificates and revocations, which hold whichever file
// runs. So do its passwords and removed logins, unless the site has edited its own file.
func withCredentials(file *plan.Network, self string, newest *revision.Signed, p revision.Progress) *plan.Network {
	if newest == nil || file.ManagedFrom == "" {
		return file
	}
	network := *file
	member, _ := newest.Member(self)
	network.Pushed = &plan.Pushed{Authorities: newest.Authorities, Certificate: member.Certificate}
	network.Revoked = slices.Compact(slices.Sorted(slices.Values(slices.Concat(file.Revoked, newest.Revoked))))
	if wanted := newest.FileFor(self); wanted.Serial > 0 && len(wanted.Logins) > 0 && !edited(p) {
		network.Users = withLogins(file.Users, wanted.Logins)
	}
	return &network
}

// edited reports whether the node runs its own file because that was edited after a push.
func edited(p revision.Progress) bool { return p.Source == 0 && p.Handled > 0 && p.Failure == "" }

// withLogins gives users their newest passwords. A user who is gone stays listed, but can log in nowhere, because a
// node without any users would ask for no login.
func withLogins(users []*plan.User, logins []revision.Login) (updated []*plan.User) {
	hashes := map[string]string{}
	for _, login := range logins {
		hashes[login.Name] = login.PasswordHash
	}
	for _, user := range users {
		u := plan.User{Name: user.Name, PasswordHash: user.PasswordHash}
		if hash, found := hashes[user.Name]; found {
			u = *user
			u.PasswordHash = hash
		}
		updated = append(updated, &u)
	}
	return updated
}
