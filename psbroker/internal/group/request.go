package group

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/selector"
)

// A Request asks to join a group, which is made if there is none of that name.
type Request struct {
	Name      string
	Patterns  []string
	Where     *selector.Expression // nil for all publications or, without Replace, for the group's own selector
	Start     message.Start        // of a new group
	Retries   *int                 // unless nil, it becomes the group's limit
	Temporary bool                 // a new group lasts only while it has members
	Replace   bool                 // a group that reads something else starts afresh, if it is idle and By may remove it
	By        User
}

// A User is who joins or removes a group. A group belongs to the user who made it.
type User struct {
	Name  string
	Admin bool // may remove any group
}

func (g *group) removableBy(u User) bool { return u.Admin || g.owner != "" && g.owner == u.Name }

// checkSame refuses a request for something other than what the group reads. Its patterns must be sorted.
func (g *group) checkSame(r *Request) error {
	sameSelector := g.where.String() == r.Where.String() || r.Where == nil && !r.Replace
	if slices.Equal(g.patterns, r.Patterns) && sameSelector {
		return nil
	}
	return fault.New(fault.Conflict, "consumer group %s reads %s, and this member asks for %s",
		g.name, describeReading(g.patterns, g.where), describeReading(r.Patterns, r.Where)).
		WithRemedy("use the group's own, another name, or remove the group with `postroad consumer rm %s`", g.name)
}

func describeReading(patterns []string, where *selector.Expression) string {
	text := "[" + strings.Join(patterns, ", ") + "]"
	if where != nil {
		text += fmt.Sprintf(" where %.200q", where)
	}
	return text
}
