package session

import (
	"context"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/router"
)

// An identity is who has logged in. It is held against the current network file at every action, so a reload takes
// effect on open sessions too.
type identity struct {
	trusted      bool
	user         string
	passwordHash string
}

// Open checks a login and starts a session.
func (s *Service) Open(_ context.Context, _ Login) (*Session, error) {
	var who identity
	if _, err := who.lookUp(s.router.View()); err != nil {
		return nil, err
	}
	return s.open(who), nil
}

// lookUp returns the user, or nil where everything is permitted.
func (id *identity) lookUp(v *router.View) (*plan.User, error) {
	if id.trusted || len(v.Users) == 0 {
		return nil, nil
	}
	user := v.User(id.user)
	if user == nil || user.PasswordHash != id.passwordHash || !v.MatchNode(user.Nodes, v.Self.Name) {
		return nil, fault.New(fault.Login, "node %s needs a valid login; connect again with a user and password", v.Self.Name)
	}
	return user, nil
}

func (id *identity) mayAdminister(v *router.View) error {
	user, err := id.lookUp(v)
	if user != nil && !user.Admin {
		return fault.New(fault.Denied, "user %s may not administer node %s; give the user `admin: true`", id.user, v.Self.Name)
	}
	return err
}

// may checks an action on the queue or topic named what, as a member of a producer or consumer group.
func (id *identity) may(v *router.View, action plan.Action, what func() string, group string, covers func(pattern string) bool) error {
	user, err := id.lookUp(v)
	if user == nil || user.Admin {
		return err
	}
	for _, g := range user.Allow {
		if g.Action == action && (g.As == "" || names.Glob(g.As, group)) && covers(g.Pattern) {
			return nil
		}
	}
	as := ""
	if group != "" {
		as = " as " + group
	}
	return fault.New(fault.Denied, "user %s may not %s %s%s; add a grant under the user's `allow`", id.user, action, what(), as)
}

func (id *identity) mayUseQueue(v *router.View, action plan.Action, queue plan.Address, group string) error {
	return id.may(v, action, queue.String, group, func(pattern string) bool { return v.MatchQueue(pattern, queue) })
}
