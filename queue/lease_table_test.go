package queue

import (
	"maps"
	"math/rand/v2"
	"testing"
)

func TestALeaseTableActsAsAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var table leaseTable
	model := map[uint64]*lease{}
	for step := range uint64(5000) {
		n := step/10 + random.Uint64N(3*leasesPerPage)
		if table.get(n) != model[n] {
			t.Fatalf("step %d: the wrong lease has the number %d", step, n)
		}
		if model[n] == nil && random.IntN(2) == 0 {
			model[n] = &lease{}
			table.add(n, model[n])
		} else {
			delete(model, n)
			table.remove(n)
		}
	}
	if table.count != len(model) || !maps.Equal(maps.Collect(table.all()), model) {
		t.Fatalf("the table counts %d leases, and does not list the %d that it has", table.count, len(model))
	}
	for n := range table.all() {
		table.remove(n)
	}
	if table.count != 0 || len(table.pages) != 0 {
		t.Errorf("%d leases and %d pages are left", table.count, len(table.pages))
	}
}
