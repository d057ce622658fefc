package inbox

import (
	"testing"
	"time"

	"github.com/postroad-mq/postroad/queue"
)

func TestComparePuts(t *testing.T) {
	now := time.Date(2026, 3, 4, 12, 0, 0, 0, time.UTC)
	put := func(origin string, byOrigin, byAge time.Duration) queue.PutTime {
		return queue.PutTime{Origin: origin, ByOrigin: now.Add(byOrigin).UnixMilli(), ByAge: now.Add(byAge).UnixMilli()}
	}
	const hour = time.Hour
	last := put("hq", -hour, -hour)
	for name, c := range map[string]struct {
		put, last queue.PutTime
		want      order
	}{
		"later":                           {put("hq", 0, 0), last, newer},
		"the same millisecond":            {put("hq", -hour, -hour-time.Second), last, newer},
		"overtaken":                       {put("hq", -hour-time.Millisecond, -hour+time.Second), last, older},
		"redriven, or its clock set back": {put("hq", -2*hour, 0), last, uncertain},
		"after a redriven one":            {put("hq", -hour, -hour), put("hq", -2*hour, 0), newer},
		"its clock was ahead":             {put("hq", 0, 0), put("hq", 1000*hour, -hour), newer},
		"overtaken under a fast clock":    {put("hq", hour, -2*hour), put("hq", 2*hour, -hour), older},
		"later, from elsewhere":           {put("shop", 0, 0), last, newer},
		"earlier, from elsewhere":         {put("shop", -2*hour, -2*hour), last, older},
		"earlier, by a fast clock":        {put("shop", 0, -2*hour), last, uncertain},
	} {
		if got := comparePuts(c.put, c.last, now); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
