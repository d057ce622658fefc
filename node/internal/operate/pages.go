package operate

import (
	"cmp"
	"context"
	"slices"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/revision"
)

// registerPages adds the operations that search another operation's list, and return a page of it.
func registerPages(mux admin.Mux) {
	paged(mux, admin.PageQueues, admin.ListQueues, admin.PageOfQueues)
	paged(mux, admin.PageTransfers, admin.ListTransfers, func(rows []admin.Transfer, s admin.PageSearch) (admin.Page[admin.Transfer], error) {
		return admin.SearchRows(rows, s, func(t admin.Transfer) []string { return []string{t.Name, t.ID, t.Destination, t.Peer} })
	})
	paged(mux, admin.PageConsumers, admin.ListConsumers, func(rows []admin.Consumer, s admin.PageSearch) (admin.Page[admin.Consumer], error) {
		slices.SortStableFunc(rows, func(a, b admin.Consumer) int { return cmp.Compare(b.Lag, a.Lag) })
		return admin.SearchRows(rows, s, func(c admin.Consumer) []string { return append([]string{c.Name}, c.Patterns...) })
	})
	admin.PageConfig.Handle(mux, func(ctx context.Context, s admin.RowSearch) (admin.ConfigPage, error) {
		reports, err := admin.ConfigStatus.Call(ctx, mux.Call, admin.None{})
		if err != nil {
			return admin.ConfigPage{}, err
		}
		return pageOfReports(reports, s)
	})
}

func pageOfReports(reports []revision.Report, s admin.RowSearch) (page admin.ConfigPage, err error) {
	worstFirst := []string{
		string(revision.Refused), string(revision.RolledBack), string(revision.Drifted), string(revision.Pending), string(revision.Current),
	}
	slices.SortStableFunc(reports, func(a, b revision.Report) int {
		return slices.Index(worstFirst, string(a.State)) - slices.Index(worstFirst, string(b.State))
	})
	page.Nodes, page.RowCounts, err = admin.PageOf(reports, s, worstFirst, func(r revision.Report) (string, string) {
		return r.Node, string(r.State)
	})
	return page, err
}

func paged[R any](mux admin.Mux, op admin.Op[admin.PageSearch, admin.Page[R]], whole admin.Op[admin.None, []R],
	pageOf func([]R, admin.PageSearch) (admin.Page[R], error),
) {
	op.Handle(mux, func(ctx context.Context, s admin.PageSearch) (admin.Page[R], error) {
		rows, err := whole.Call(ctx, mux.Call, admin.None{})
		if err != nil {
			return admin.Page[R]{}, err
		}
		return pageOf(rows, s)
	})
}
