package session

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/queue"
)

// Admin runs an operation of package admin. It is an admin.Caller.
func (s *Session) Admin(ctx context.Context, name string, args []byte) ([]byte, error) {
	gate, who := s.service.gate, admin.Who{User: s.user, Address: s.address}
	handler, ok := gate.Handler(name)
	if !ok {
		return nil, fault.New(fault.NotFound, "node %s does not know the operation %q", s.service.router.Self, name).
			WithRemedy("check its version")
	}
	run := func(ctx context.Context, name string, args []byte) ([]byte, error) {
		return gate.Run(ctx, who, name, args)
	}
	switch err := s.CheckAdmin(); {
	case err == nil, admin.ReadsAudit(name) && s.mayReadOnly(s.service.router.View(), plan.ReadAudit):
		return run(ctx, name, args)
	case handler.Changes:
		return nil, gate.Refuse(who, name, args, err)
	case admin.ReadsAudit(name) && errors.Is(err, fault.Denied):
		return nil, fault.New(fault.Denied, "user %s may not read the audit trail", s.user).
			WithRemedy("add `{read: audit}` under the user's `allow`")
	default:
		who.Limited = true
		return s.follow(ctx, run, name, args, err)
	}
}

// Backup writes an archive of the running node.
func (s *Session) Backup(ctx context.Context, w io.Writer) error {
	err := s.backup(ctx, w)
	s.service.gate.Note(admin.Who{User: s.user, Address: s.address}, admin.Backup, err)
	return err
}

func (s *Session) backup(ctx context.Context, w io.Writer) error {
	if err := s.CheckAdmin(); err != nil {
		return err
	}
	for _, u := range s.service.units.Status() {
		if u.Error != "" {
			return fault.New(fault.Damaged, "a backup would lack unit %s, which is out of service: %s", u.Name, u.Error)
		}
	}
	return queue.Backup(ctx, w, s.service.dir, s.service.units.All())
}

// follow runs the operations that need no admin, within the user's grants. Any user can see whether a message has left
// the node, by finding its id and by listing why queues wait. One who may get from a queue may also look into it.
func (s *Session) follow(ctx context.Context, call admin.Caller, name string, args []byte, refusal error) ([]byte, error) {
	v := s.service.router.View()
	user, _ := s.lookUp(v)
	if user == nil {
		return nil, refusal
	}
	uses := func(queue string) bool {
		to, err := v.Destination(queue)
		return err == nil && slices.ContainsFunc(user.Allow, func(g plan.Grant) bool { return reaches(v, g, to.Address) })
	}
	publishes := func(topic string) bool {
		return topic != "" && slices.ContainsFunc(user.Allow, func(g plan.Grant) bool {
			return g.Action == plan.Pub && names.MatchTopic(g.Pattern, topic)
		})
	}
	switch name {
	case admin.Find.Name:
		var search, byID admin.Search
		err := json.Unmarshal(args, &search)
		byID.ID = search.ID
		if err != nil || byID.ID == "" || search != byID {
			return nil, refusal
		}
		found, err := admin.Find.Call(ctx, call, byID)
		return shown(found, err, func(m admin.Found) (admin.Found, bool) {
			return admin.Found{View: message.View{ID: m.ID, Queue: m.Queue, Dead: m.Dead}},
				uses(m.Queue) || m.Dead != nil && uses(m.Dead.Queue) || publishes(m.Topic)
		})
	case admin.ListQueues.Name:
		queues, err := admin.ListQueues.Call(ctx, call, admin.None{})
		return shown(queues, err, func(q admin.Queue) (admin.Queue, bool) { return q, uses(q.Name) })
	case admin.PageQueues.Name:
		own := admin.Mux{}
		admin.PageQueues.Handle(own, func(ctx context.Context, search admin.PageSearch) (admin.Page[admin.Queue], error) {
			queues, err := admin.ListQueues.Call(ctx, s.Admin, admin.None{})
			if err != nil {
				return admin.Page[admin.Queue]{}, err
			}
			return admin.PageOfQueues(queues, search)
		})
		return own.Call(ctx, name, args)
	case admin.Browse.Name, admin.ReadMessage.Name:
		var named admin.QueueName
		if json.Unmarshal(args, &named) != nil {
			return nil, refusal
		}
		from, err := v.Destination(named.Queue)
		if err != nil || from.Address.Node != v.Self.Name {
			return nil, refusal
		}
		if err := s.mayUseQueue(v, plan.Get, from.Address, ""); err != nil {
			return nil, err
		}
		return call(ctx, name, args)
	}
	return nil, refusal
}

// reaches reports whether a grant lets its user get from a queue, or put to it directly or through a cluster.
func reaches(v *router.View, g plan.Grant, queue plan.Address) bool {
	if g.Action == plan.Put {
		for _, c := range v.Clusters {
			if v.MatchQueue(g.Pattern, plan.Address{Queue: c.Name}) &&
				slices.ContainsFunc(c.Members, func(m plan.Member) bool { return m.Queue == queue }) {
				return true
			}
		}
	}
	return (g.Action == plan.Put || g.Action == plan.Get) && v.MatchQueue(g.Pattern, queue)
}

// shown encodes what show lets through of an operation's rows.
func shown[T any](rows []T, err error, show func(T) (T, bool)) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	kept := []T{}
	for _, row := range rows {
		if row, ok := show(row); ok {
			kept = append(kept, row)
		}
	}
	return json.Marshal(kept)
}
