package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/kv"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/replica"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/front"
	"github.com/postroad-mq/postroad/node/internal/rollout"
	"github.com/postroad-mq/postroad/queue"
)

const (
	followEvery = time.Second
	// refreshEvery is how often a replica reads its certificates again unasked, since `postroad reload` reaches the leader.
	refreshEvery = time.Minute
)

// replicaSettings keeps a replica's ports, certificates and fellow replicas in step with the file that the node runs.
// That may be a pushed revision, which a follower reads from its own copy of the data.
type replicaSettings struct {
	node     string
	opts     Options
	log      *slog.Logger
	identity *pki.Identity
	replica  *replica.Replica
	front    *front.Front

	mu        sync.Mutex // guards this group, and allows one change at a time
	own       *plan.Network
	revisions string // what the stored revisions were when they were last applied
	applied   time.Time
	failure   error // of that
}

func (s *replicaSettings) ownFile() *plan.Network {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.own
}

// reload reads the replica's own file again.
func (s *replicaSettings) reload() error {
	loaded, err := config.Load(s.ownFile().File)
	if err != nil {
		return err
	}
	return s.adopt(plan.Open(loaded))
}

func (s *replicaSettings) adopt(own *plan.Network) error {
	if err := checkReplicaReload(s.ownFile(), own, s.node, s.opts.Replica); err != nil {
		return err
	}
	return s.apply(own)
}

// checkReplicaReload refuses what only a restart of the replica can change.
func checkReplicaReload(before, after *plan.Network, node, name string) error {
	if _, err := after.AtReplica(node, name); err != nil {
		return fmt.Errorf("%w; to retire this replica, hand over and stop it", err)
	}
	was, now := before.Node(node), after.Node(node)
	if before.Name != after.Name || was.DataDir != now.DataDir || was.ReplicaAddresses()[name] != now.ReplicaAddresses()[name] {
		return fmt.Errorf("`network`, `data` or the address of replica %s has changed, which a reload cannot apply; restart the replica", name)
	}
	return nil
}

// apply makes own the replica's own file, unless it is nil, and applies that or the revision that runs in its place.
func (s *replicaSettings) apply(own *plan.Network) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	own = cmp.Or(own, s.own)
	s.own, s.revisions, s.applied = own, s.storedRevisions(own), time.Now()
	s.replica.Configure(replica.Settings{Addresses: own.Node(s.node).ReplicaAddresses(), Digest: own.Digest})
	s.failure = s.applyRunningFile()
	return s.failure
}

func (s *replicaSettings) applyRunningFile() error {
	site, err := rollout.NewSite(s.opts.AllowDirs, s.opts.AllowExec)
	if err != nil {
		return err
	}
	start, err := rollout.Resume(s.own, s.node, site, nil)
	if s.own.ManagedFrom != "" {
		s.replica.Read(plan.DefaultUnit, func(e *kv.Engine) { start, err = rollout.Resume(s.own, s.node, site, queue.NotesOf(e)) })
	}
	if err != nil {
		return err
	}
	network, err := start.Network().AtReplica(s.node, s.opts.Replica)
	if err != nil {
		return err
	}
	identity, err := pki.Load(network, s.node)
	if err != nil {
		return err
	}
	s.identity.Adopt(identity)
	if network.Pushed != nil { // the replica needs them to reach the others at its next start
		if err := s.identity.SavePushed(network.Node(s.node)); err != nil {
			s.log.Debug("the pki folder keeps its old certificates", "error", err)
		}
	}
	return s.bind(network.Node(s.node))
}

func (s *replicaSettings) bind(self *plan.Node) error {
	addresses := map[string]string{}
	for _, g := range gatewayTable(listenerParts{defaultClient: s.opts.ClientAddress}) {
		if address := g.address(self); address != "" {
			addresses[g.key] = address
		}
	}
	if self.Client == "" {
		if address, err := net.ResolveTCPAddr("tcp", addresses[clientKey]); err != nil || !address.IP.IsLoopback() {
			return fmt.Errorf("the client address %s is not on loopback; name it as `client` in the network file", addresses[clientKey])
		}
	}
	var secure *tls.Config
	if self.TLS != nil {
		secure = s.identity.ListenerConfig()
	}
	return s.front.Bind(addresses, secure)
}

// storedRevisions returns a text that changes when a revision is stored or applied.
func (s *replicaSettings) storedRevisions(own *plan.Network) (text string) {
	if own.ManagedFrom != "" {
		s.replica.Read(plan.DefaultUnit, func(e *kv.Engine) {
			progress, _ := queue.RevisionProgressTable.Get(queue.NotesOf(e), "")
			text = fmt.Sprint(progress, queue.RevisionTable.Keys(queue.NotesOf(e), ""))
		})
	}
	return text
}

// follow applies what the leader has reloaded or been pushed, until ctx ends.
func (s *replicaSettings) follow(ctx context.Context) {
	for wake.Sleep(ctx, followEvery) {
		s.mu.Lock()
		own, revisions, before := s.own, s.revisions, s.failure
		due := time.Since(s.applied) > refreshEvery || before != nil
		s.mu.Unlock()
		var err error
		if same := s.fileOfLeader(own); same != nil {
			err = s.adopt(same)
		} else if stored := s.storedRevisions(own); due || stored != "" && stored != revisions {
			err = s.apply(nil)
		}
		if err != nil && (before == nil || before.Error() != err.Error()) {
			s.log.Error("the replica cannot apply all of the network file", "error", err)
		}
	}
}

// fileOfLeader returns the replica's own file if that has been edited to match the one that the leader has reloaded.
// The leader may be lost just after it has added replicas, so a file that has their addresses counts as its too.
func (s *replicaSettings) fileOfLeader(own *plan.Network) *plan.Network {
	digests, lacked := s.replica.Digests(), s.lacksMember(own)
	if !lacked && !slices.ContainsFunc(digests, func(digest string) bool { return digest != own.Digest }) {
		return nil
	}
	loaded, err := config.Load(own.File)
	if err != nil {
		return nil // the leader's status says that the files differ
	}
	edited := plan.Open(loaded)
	if edited.Digest == own.Digest || checkReplicaReload(own, edited, s.node, s.opts.Replica) != nil {
		return nil
	}
	if slices.Contains(digests, edited.Digest) || lacked && !s.lacksMember(edited) {
		return edited
	}
	return nil
}

// lacksMember reports whether the group has a replica that a file does not name.
func (s *replicaSettings) lacksMember(file *plan.Network) bool {
	addresses := file.Node(s.node).ReplicaAddresses()
	for _, m := range s.replica.Report().Roster.Members {
		if addresses[m.Name] == "" {
			return true
		}
	}
	return false
}

func (s *replicaSettings) problems() []admin.Problem {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil {
		return nil
	}
	return []admin.Problem{{
		What:   fmt.Sprintf("Replica %s cannot apply all of the network file: %v.", s.opts.Replica, s.failure),
		Remedy: "Correct that. It tries again by itself.",
	}}
}
