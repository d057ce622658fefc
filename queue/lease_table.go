package queue

import "iter"

const leasesPerPage = 32

// A leaseTable holds leases by numbers that mostly come and go in order. Its zero value is empty.
//
// A plain map that is used this way fills with tombstones, and a long drain then spends a fifth of its
// time searching it. Here a run of numbers shares a page, so the map stays small and is seldom asked.
type leaseTable struct {
	pages map[uint64]*leasePage
	last  *leasePage // the one that was last used
	count int
}

type leasePage struct {
	number uint64
	count  int
	leases [leasesPerPage]*lease
}

func (t *leaseTable) pageOf(n uint64) *leasePage {
	if t.last == nil || t.last.number != n/leasesPerPage {
		t.last = t.pages[n/leasesPerPage]
	}
	return t.last
}

// get returns nil if no lease has the number.
func (t *leaseTable) get(n uint64) *lease {
	if p := t.pageOf(n); p != nil {
		return p.leases[n%leasesPerPage]
	}
	return nil
}

// add takes a number that no lease has.
func (t *leaseTable) add(n uint64, l *lease) {
	p := t.pageOf(n)
	if p == nil {
		if t.pages == nil {
			t.pages = map[uint64]*leasePage{}
		}
		p = &leasePage{number: n / leasesPerPage}
		t.pages[p.number] = p
	}
	p.leases[n%leasesPerPage] = l
	p.count++
	t.count++
}

func (t *leaseTable) remove(n uint64) {
	p := t.pageOf(n)
	if p == nil || p.leases[n%leasesPerPage] == nil {
		return
	}
	p.leases[n%leasesPerPage] = nil
	t.count--
	p.count--
	if p.count == 0 {
		delete(t.pages, p.number)
		t.last = nil
	}
}

// all visits the leases in no order. They may be removed meanwhile.
func (t *leaseTable) all() iter.Seq2[uint64, *lease] {
	return func(visit func(uint64, *lease) bool) {
		for _, p := range t.pages {
			for i := range p.leases {
				if l := p.leases[i]; l != nil && !visit(p.number*leasesPerPage+uint64(i), l) {
					return
				}
			}
		}
	}
}
