package rollout

import (
	"context"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/revision"
)

// operations is what an operator can see of revisions, and do with them.
type operations struct {
	self    string
	network func() *plan.Network
	archive *archive
	board   *board
}

func (o *operations) register(mux admin.Mux) {
	admin.PushConfig.Handle(mux, o.push)
	admin.LatestConfig.Handle(mux, o.latest)
	admin.ConfigStatus.Handle(mux, o.status)
	admin.AwaitConfig.Handle(mux, o.await)
	admin.ShowConfig.Handle(mux, o.show)
	admin.ConfigHistory.Handle(mux, func(context.Context, admin.None) ([]revision.Entry, error) { return o.archive.history() })
}

func checkManaged(network *plan.Network, self string) error {
	if network.ManagedFrom == "" {
		return fault.New(fault.Denied, "%s takes no pushed file, because the one that it runs has no `managed_from`", self).
			WithRemedy("add that key to each node's file, and reload")
	}
	return nil
}

func (o *operations) checkManager() error {
	network := o.network()
	if network.ManagedFrom != "" && network.ManagedFrom != o.self {
		return fault.New(fault.Denied, "this node is %s, and the network is managed from %s", o.self, network.ManagedFrom).
			WithRemedy("ask %s, by giving its client address with -s", network.ManagedFrom)
	}
	return checkManaged(network, o.self)
}

func (o *operations) push(ctx context.Context, args admin.PackedRevision) (revision.Entry, error) {
	from := origin{name: "`config push`", pushed: true}
	if err := o.checkManager(); err != nil {
		return revision.Entry{}, o.archive.refuse(from, err)
	}
	s, err := revision.Unpack(args.Packed, nil)
	if err != nil {
		return revision.Entry{}, o.archive.refuse(from, err)
	}
	return s.Entry(), o.archive.accept(ctx, s, from)
}

func (o *operations) latest(context.Context, admin.None) (base admin.ConfigBase, err error) {
	if err := o.checkManager(); err != nil {
		return base, err
	}
	if network := o.network(); network.Revision == 0 {
		base.OwnFile = network.Text
	}
	if newest := o.archive.newest.Load(); newest != nil {
		base.Packed, err = revision.Pack(newest, nil)
	}
	return base, err
}

// show without a number returns the latest file at the managing node, and at any other the one that it runs.
func (o *operations) show(_ context.Context, args admin.RevisionNumber) (admin.ConfigFile, error) {
	network := o.network()
	serial, text := args.Revision, network.Text
	if serial == 0 && network.ManagedFrom == o.self {
		serial = o.archive.serial()
	}
	if serial == 0 {
		serial = network.Revision
	} else {
		s, err := o.archive.find(serial)
		if err != nil {
			return admin.ConfigFile{}, err
		} else if s == nil {
			return admin.ConfigFile{}, fault.New(fault.NotFound, "%s does not have the file of revision %d", o.self, serial).
				WithRemedy("choose a recent one from `postroad config history`")
		}
		text = s.Files[0].Text
	}
	return admin.ConfigFile{Revision: serial, File: string(text), FileBase64: message.Exact(string(text))}, nil
}
