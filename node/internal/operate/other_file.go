package operate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/plan"
)

// fileTimeout is how long `status` waits for neighbours to say how old their files are.
const fileTimeout = time.Second

var askFile = call.Method[call.None, fileVersion]{Name: "file_version", Direct: true}

// A fileVersion says which network file a node runs.
type fileVersion struct {
	Digest   string    `json:"digest"`
	Revision uint64    `json:"revision,omitempty"`
	Changed  time.Time `json:"changed,omitzero"`
}

func versionOf(network *plan.Network) fileVersion {
	return fileVersion{network.Digest, network.Revision, network.Changed}
}

// otherFileProblems returns one problem for each file that differs from the one that the node self runs, however many
// nodes run it. versions has the files by node.
func otherFileProblems(network *plan.Network, self string, versions map[string]fileVersion) (found []admin.NodeProblem) {
	nodes := map[string][]string{}
	for _, node := range slices.Sorted(maps.Keys(versions)) {
		if digest := versions[node].Digest; digest != "" && digest != network.Digest {
			nodes[digest] = append(nodes[digest], node)
		}
	}
	for _, digest := range slices.Sorted(maps.Keys(nodes)) {
		group, verb := nodes[digest], "runs"
		if len(group) > 1 {
			verb = "run"
		}
		p := admin.Problem{
			What:   fmt.Sprintf("%s %s a different network file%s.", some(group), verb, compareFiles(versions[group[0]], versionOf(network), self)),
			Remedy: "Copy the current file to each node, and reload it there.",
		}
		if network.ManagedFrom != "" {
			p.Remedy = fmt.Sprintf("At %s, `postroad config status` says why, and `postroad config push` gives all nodes one file.", network.ManagedFrom)
		}
		found = append(found, admin.NodeProblem{Node: group[0], Problem: p})
	}
	return found
}

// compareFiles says which file is newer: by their revisions if both were pushed, and otherwise by when they were saved.
func compareFiles(theirs, ours fileVersion, self string) string {
	order, evidence := cmp.Compare(theirs.Revision, ours.Revision), fmt.Sprintf("revision %d against %d", theirs.Revision, ours.Revision)
	if theirs.Revision == 0 || ours.Revision == 0 {
		stamp := func(v fileVersion) string { return v.Changed.UTC().Format(time.RFC3339) }
		order, evidence = theirs.Changed.Compare(ours.Changed), fmt.Sprintf("changed %s against %s", stamp(theirs), stamp(ours))
	}
	switch {
	case order == 0 || theirs.Changed.IsZero():
		return ""
	case order < 0:
		return fmt.Sprintf(", which is older than that of %s (%s)", self, evidence)
	}
	return fmt.Sprintf(", which is newer than that of %s (%s)", self, evidence)
}

// files returns the file of each node that has answered. A node of the first release does not name its own, but lists
// each neighbour with another as a problem. If such a neighbour has the digest ours, the node has some other.
func (r *round) files(ours string) map[string]fileVersion {
	files := map[string]fileVersion{}
	for node, answer := range r.answers {
		files[node] = answer.File
		if slices.ContainsFunc(answer.Problems, func(p admin.Problem) bool { return r.fileOfAccused(p) == ours }) {
			files[node] = fileVersion{Digest: "unknown"}
		}
	}
	return files
}

// fileOfAccused returns the digest of the neighbour that such a problem is about. It is empty for any other problem,
// and if that neighbour has not named its file.
func (r *round) fileOfAccused(p admin.Problem) string {
	if peer, found := strings.CutSuffix(p.What, " runs a different network file."); found && r.answers[peer] != nil {
		return r.answers[peer].File.Digest
	}
	return ""
}

// neighbourFiles returns the files of the connected neighbours. It asks one neighbour for each file that differs.
func neighbourFiles(ctx context.Context, calls *call.Exchange, status admin.Status) map[string]fileVersion {
	ctx, cancel := context.WithTimeout(ctx, fileTimeout)
	defer cancel()
	var asking sync.WaitGroup
	files := map[string]*fileVersion{} // by digest
	for _, c := range status.Channels {
		if c.State != channel.Up.String() || c.ConfigDigest == "" || c.ConfigDigest == status.ConfigDigest || files[c.ConfigDigest] != nil {
			continue
		}
		file := &fileVersion{Digest: c.ConfigDigest}
		files[c.ConfigDigest] = file
		asking.Go(func() {
			// A neighbour that cannot say, such as one of the first release, leaves the age unknown.
			if answer, err := askFile.Call(ctx, calls.To(c.Peer), call.None{}); err == nil && answer.Digest == c.ConfigDigest {
				*file = answer
			}
		})
	}
	asking.Wait()
	versions := map[string]fileVersion{}
	for _, c := range status.Channels {
		if file := files[c.ConfigDigest]; file != nil && c.State == channel.Up.String() {
			versions[c.Peer] = *file
		}
	}
	return versions
}

// handleStatus serves `status`, with the neighbours that run another file. A survey leaves those out of each node's
// answer, and compares every node with the one that asks.
func handleStatus(mux admin.Mux, calls *call.Exchange, h *health) {
	askFile.Handle(calls, func(context.Context, call.Caller, call.None) (fileVersion, error) {
		return versionOf(h.router.View().Network), nil
	})
	admin.GetStatus.Handle(mux, func(ctx context.Context, _ admin.None) (admin.Status, error) {
		status := h.status()
		for _, p := range otherFileProblems(h.router.View().Network, status.Node, neighbourFiles(ctx, calls, status)) {
			status.Problems = append(status.Problems, p.Problem)
		}
		return status, nil
	})
}
