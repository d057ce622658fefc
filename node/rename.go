package node

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/operate"
)

// adoptFormerNames completes a `postroad rename`.
func (n *instance) adoptFormerNames() error {
	former := n.dir.FormerNames()
	if len(former) == 0 {
		return nil
	}
	rewritten, maybeSent, err := operate.AdoptFormerNames(context.Background(), n.units, n.name, former)
	if err != nil {
		return fmt.Errorf("put the node's new name on its waiting messages: %w", err)
	}
	n.log.Warn("renamed: the waiting messages go on under the new name",
		"former", strings.Join(former, ","), "messages", rewritten, "possible_duplicates", maybeSent)
	if slices.ContainsFunc(n.units.Status(), func(u admin.Unit) bool { return u.Error != "" }) {
		return nil // that unit has its turn at the next start
	}
	return n.dir.ClearFormerNames()
}

// abandonedFolders reports the data that the node may have had under an earlier name.
func abandonedFolders(dir *datadir.Dir, network *plan.Network) (problems []admin.Problem) {
	for _, s := range dir.OlderSiblings() {
		if network.Node(s.Node) == nil {
			problems = append(problems, admin.Problem{
				What: fmt.Sprintf("%s is the data folder of %s, which is not in the network file. Nothing in it is being sent or delivered.",
					s.Path, s.Node),
				Remedy: fmt.Sprintf("If %s is that node under a new name, stop it and run `postroad rename %s %[1]s` on its machine. "+
					"Otherwise move the folder elsewhere.", dir.Node, s.Node),
			})
		}
	}
	return problems
}
