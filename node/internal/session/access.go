package session

import (
	"errors"
	"fmt"
	"slices"
	"strings"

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
	address      string // from which the session was opened
}

// lookUp returns the user, or nil where everything is permitted.
func (id *identity) lookUp(v *router.View) (*plan.User, error) {
	if id.trusted || len(v.Users) == 0 {
		return nil, nil
	}
	user := v.User(id.user)
	if user == nil || user.PasswordHash != id.passwordHash || !v.MatchNode(user.Nodes, v.Self.Name) {
		return nil, fault.New(fault.Login, "node %s needs a valid login", v.Self.Name).
			WithRemedy("connect again with a user and password")
	}
	return user, nil
}

func (id *identity) mayAdminister(v *router.View) error {
	user, err := id.lookUp(v)
	if user != nil && !user.Admin {
		return fault.New(fault.Denied, "user %s may not administer node %s", id.user, v.Self.Name).
			WithRemedy("give the user `admin: true`")
	}
	return err
}

// may checks an action on the queue or topic named what, as a member of a producer or consumer group.
func (id *identity) may(v *router.View, action plan.Action, what func() string, group string, covers func(pattern string) bool) error {
	user, err := id.lookUp(v)
	if user == nil || user.Admin {
		return err
	}
	var tied []string // the `as` of each grant that fails on nothing else
	for _, g := range user.Allow {
		if g.Action != action || !covers(g.Pattern) {
			continue
		}
		if g.As == "" || names.Glob(g.As, group) {
			return nil
		}
		tied = append(tied, g.As)
	}
	as := ""
	if group != "" {
		as = " as " + group
	}
	return fault.New(fault.Denied, "user %s may not %s %s%s", id.user, action, what(), as).
		WithRemedy("%s", grantRemedy(action, tied))
}

func grantRemedy(action plan.Action, tied []string) string {
	role := "producer"
	switch {
	case len(tied) == 0:
		return "add a grant under the user's `allow`"
	case action == plan.Get:
		return "remove `as` from the grant, since a get names no group"
	case action == plan.Sub:
		role = "consumer"
	}
	return fmt.Sprintf("name a %s group that matches %s (--%[1]s), or change the grant's `as`", role, strings.Join(tied, " or "))
}

func (id *identity) mayUseQueue(v *router.View, action plan.Action, queue plan.Address, group string) error {
	return id.may(v, action, queue.String, group, func(pattern string) bool { return v.MatchQueue(pattern, queue) })
}

// User returns the name under which the session logged in, or "" if it needed no login.
func (s *Session) User() string { return s.user }

// CheckAdmin fails unless the session may administer the node.
func (s *Session) CheckAdmin() error { return s.mayAdminister(s.service.router.View()) }

// mayReadOnly reports whether the user has a `read` grant.
func (id *identity) mayReadOnly(v *router.View, what string) bool {
	user, _ := id.lookUp(v)
	return user != nil && slices.Contains(user.Allow, plan.Grant{Action: plan.Read, Pattern: what})
}

// MayAudit reports whether the session may read the audit trail.
func (s *Session) MayAudit() bool {
	return s.CheckAdmin() == nil || s.mayReadOnly(s.service.router.View(), plan.ReadAudit)
}

// CheckMonitor fails unless the session may read the metrics. A grant to get the node's events also entitles it.
func (s *Session) CheckMonitor() error {
	v := s.service.router.View()
	if s.mayReadOnly(v, plan.ReadMetrics) {
		return nil
	}
	err := s.mayUseQueue(v, plan.Get, plan.Address{Queue: plan.SysEvents, Node: v.Self.Name}, "")
	if errors.Is(err, fault.Denied) {
		return fault.New(fault.Denied, "user %s may not read the metrics", s.user).
			WithRemedy("add `{read: metrics}` under the user's `allow`")
	}
	return err
}
