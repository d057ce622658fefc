package faults

import (
	"slices"
	"testing"
)

func TestCheckerIsExactlyAsStrictAsThePromises(t *testing.T) {
	sent := func(n int, o outcome, places ...string) put {
		return put{label: label{"s", n}, places: places, ordered: true, outcome: o}
	}
	got := func(n int, place string, ack outcome) delivery {
		return delivery{label: label{"s", n}, place: place, queue: place, whole: true, ack: ack}
	}
	with := func(d delivery, change func(*delivery)) delivery { change(&d); return d }
	one, two := []put{sent(1, confirmed, "q")}, []put{sent(1, confirmed, "q"), sent(2, confirmed, "q")}
	unordered, group := slices.Clone(two), slices.Clone(one)
	unordered[0].ordered, unordered[1].ordered, group[0].members = false, false, 3
	first, second := got(1, "q", confirmed), got(2, "q", confirmed)
	cutOff := with(got(1, "q", refused), func(d *delivery) { d.whole, d.members = false, 1 })
	type seen = []delivery

	for _, c := range []struct {
		name       string
		puts       []put
		deliveries seen
		want       breach
	}{
		{"all is well", two, seen{first, second}, ""},
		{"a confirmed put is missing", two, seen{second}, lost},
		{"a put in doubt is missing", []put{sent(1, unknown, "q")}, nil, ""},
		{"a put in doubt arrives", []put{sent(1, unknown, "q")}, seen{first}, ""},
		{"a put in doubt reaches one place of two", []put{sent(1, unknown, "q", "r")}, seen{first}, lost},
		{"a refused put arrives", []put{sent(1, refused, "q")}, seen{first}, phantom},
		{"something unsent arrives", nil, seen{first}, phantom},
		{"it also arrives elsewhere", one, seen{first, got(1, "r", confirmed)}, phantom},
		{"again after a confirmed acknowledgement", one, seen{first, got(1, "q", unknown)}, repeated},
		{"again after one in doubt", one, seen{got(1, "q", unknown), first}, ""},
		{"not again after one in doubt", one, seen{got(1, "q", unknown)}, ""},
		{"not again after a refused one", one, seen{got(1, "q", refused)}, lost},
		{"at two members of a cluster", one, seen{got(1, "q", unknown), with(first, func(d *delivery) { d.queue = "r" })}, repeated},
		{"overtaken", two, seen{second, first}, disordered},
		{"overtaken where the route may change", unordered, seen{second, first}, ""},
		{"a retry is overtaken", two, seen{got(1, "q", refused), second, first}, ""},
		{"a download may have failed unseen", two, seen{second, with(first, func(d *delivery) { d.fetched = true })}, ""},
		{"a download overtakes", two, seen{with(second, func(d *delivery) { d.fetched = true }), first}, disordered},
		{"a group lacks a member", group, seen{with(first, func(d *delivery) { d.members = 2 })}, split},
		{"a group is cut off and read again", group, seen{cutOff, with(first, func(d *delivery) { d.members = 3 })}, ""},
		{"a group is cut off for good", group, seen{cutOff}, lost},
		{"other bytes", one, seen{with(first, func(d *delivery) { d.damage = "differs" })}, damaged},
	} {
		found := (&history{puts: c.puts, deliveries: c.deliveries}).check()
		if c.want == "" && len(found) > 0 || c.want != "" && (len(found) != 1 || found[0].breach != c.want) {
			t.Errorf("%s: found %v, want %q", c.name, found, c.want)
		}
	}
}

func TestCheckerKnowsExpiriesAndTransactions(t *testing.T) {
	first, second := label{"s", 1}, label{"s", 2}
	sent := func(l label, o outcome) put { return put{label: l, places: []string{"q"}, outcome: o} }
	lasting, brief := sent(first, confirmed), sent(first, confirmed)
	brief.shortLived = true
	together := []put{sent(first, unknown), sent(second, unknown)}
	together[0].transaction, together[1].transaction = first, first
	got := []delivery{{label: first, place: "q", queue: "q", whole: true, ack: confirmed}}

	for name, c := range map[string]struct {
		*history
		lost bool
	}{
		"a short life ends with a receipt": {&history{puts: []put{brief}, expiries: []label{first}}, false},
		"a short life ends without one":    {&history{puts: []put{brief}}, true},
		"a long life ends":                 {&history{puts: []put{lasting}, expiries: []label{first}}, true},
		"a transaction in doubt is absent": {&history{puts: together}, false},
		"half of it arrives":               {&history{puts: together, deliveries: got}, true},
	} {
		found := c.check()
		if c.lost != (len(found) > 0) || c.lost && found[0].breach != lost {
			t.Errorf("%s: found %v", name, found)
		}
	}
}
