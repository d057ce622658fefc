package admin

import (
	"slices"
	"strings"
)

// Operations that return one page of a list, with what needs attention first.
var (
	PageQueues    = Op[PageSearch, Page[Queue]]{Name: "queue.page"}
	PageTransfers = Op[PageSearch, Page[Transfer]]{Name: "transfer.page"}
	PageConsumers = Op[PageSearch, Page[Consumer]]{Name: "consumer.page"}
)

// PageSearch chooses a page of the rows that match.
type PageSearch struct {
	Text   string `json:"text,omitempty"` // a part of one of the row's texts, in any case
	Name   string `json:"name,omitempty"` // the whole of its name
	Offset int    `json:"offset,omitempty"`
	Limit  int    `json:"limit,omitempty"`
}

// A Page is some of the Total rows that match a search.
type Page[R any] struct {
	Rows  []R `json:"rows"`
	Total int `json:"total"`
}

// HasText reports whether one of the texts has the part, in any case.
func HasText(part string, texts ...string) bool {
	part = strings.ToLower(part)
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), part) })
}

// SearchRows returns the page of rows that s chooses. texts returns those of a row that are searched, with its name first.
func SearchRows[R any](rows []R, s PageSearch, texts func(R) []string) (Page[R], error) {
	limit, err := PageLimit(s.Limit)
	page := Page[R]{Rows: []R{}}
	for _, row := range rows {
		if own := texts(row); HasText(s.Text, own...) && (s.Name == "" || s.Name == own[0]) {
			if page.Total >= s.Offset && len(page.Rows) < limit {
				page.Rows = append(page.Rows, row)
			}
			page.Total++
		}
	}
	return page, err
}

// PageOfQueues is PageQueues on the rows of ListQueues, which it sorts.
func PageOfQueues(queues []Queue, s PageSearch) (Page[Queue], error) {
	order := func(q Queue) int {
		switch {
		case q.Blocked != "" || q.Paused:
			return 0
		case q.Kind != "local" && q.Kind != "send":
			return 3
		case strings.HasPrefix(q.Name, "sys."):
			return 2
		}
		return 1
	}
	slices.SortStableFunc(queues, func(a, b Queue) int { return order(a) - order(b) })
	return SearchRows(queues, s, func(q Queue) []string { return []string{q.Name, q.Via, q.To} })
}
