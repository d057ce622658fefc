package names

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestChecks(t *testing.T) {
	long := strings.Repeat("x", MaxBytes)
	with := func(check func(string, bool) error, strict bool) func(string) error {
		return func(name string) error { return check(name, strict) }
	}
	for kind, c := range map[string]struct {
		check     func(string) error
		good, bad []string
	}{
		"queue":          {CheckQueue, []string{"a.b-c_1", "订单", "दिल्ली", "007", long}, []string{"", "..", "a b", "a@b", "a/b", "a*", "a\n", "\xff", "a\u202e", long + "x"}},
		"node":           {CheckNode, []string{"cat"}, []string{"ca", "CA"}},
		"topic":          {with(CheckTopic, false), []string{"a", "价格.x-y"}, []string{"a.*", "a..b", ".a", "a."}},
		"strict topic":   {with(CheckTopic, true), []string{"a_1.B", long[:64]}, []string{"x-y", "价格", long[:65]}},
		"pattern":        {with(CheckPattern, false), []string{"a", "*", "**", "a.*.b.**"}, []string{"a*", "***", "a.>", ""}},
		"consumer":       {with(CheckConsumer, false), []string{"billing"}, []string{"a b"}},
		"strict group":   {with(CheckConsumer, true), []string{"CID_billing_invoices", "CID_a_b_c"}, []string{"billing", "CID_a", "CID__b", "PID_a_b", "CID_a_b-c", "CID_a_" + long[:59]}},
		"strict produce": {with(CheckProducer, true), []string{"PID_shop_orders"}, []string{"CID_shop_orders"}},
	} {
		for _, name := range c.good {
			if err := c.check(name); err != nil {
				t.Errorf("%s: %v", kind, err)
			}
		}
		for _, name := range c.bad {
			if err := c.check(name); !errors.Is(err, ErrInvalid) {
				t.Errorf("%s %q: got %v", kind, name, err)
			}
		}
	}
}

// matches is the definition of matching, too slow for use. many and one are the wildcards.
func matches(pattern, text []string, many, one string) bool {
	switch {
	case len(pattern) == 0:
		return len(text) == 0
	case pattern[0] == many:
		return matches(pattern[1:], text, many, one) || len(text) > 0 && matches(pattern, text[1:], many, one)
	}
	return len(text) > 0 && (pattern[0] == one || pattern[0] == text[0]) && matches(pattern[1:], text[1:], many, one)
}

func TestPatternsAgainstTheirDefinition(t *testing.T) {
	topics := [][]string{{"a"}, {"b"}, {"c"}}
	for i := 0; len(topics[i]) < 6; i++ {
		for _, level := range []string{"a", "b", "c"} {
			topics = append(topics, append(slices.Clone(topics[i]), level))
		}
	}
	patterns := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "*", "**"}), 1, 4)
	rapid.Check(t, func(t *rapid.T) {
		p, q := patterns.Draw(t, "p"), patterns.Draw(t, "q")
		wide, narrow := strings.Join(p, "."), strings.Join(q, ".")
		overlap, covers := false, true
		for _, topic := range topics {
			inP, inQ := matches(p, topic, "**", "*"), matches(q, topic, "**", "*")
			if MatchTopic(wide, strings.Join(topic, ".")) != inP {
				t.Fatalf("MatchTopic(%s, %v) is not %t", wide, topic, inP)
			}
			if glob := strings.Join(p, ""); Glob(glob, strings.Join(topic, "")) != matches(strings.Split(glob, ""), topic, "*", "") {
				t.Fatalf("Glob(%s, %v) is wrong", glob, topic)
			}
			overlap, covers = overlap || inP && inQ, covers && (inP || !inQ)
		}
		if Overlap(wide, narrow) != overlap {
			t.Fatalf("Overlap is not %t", overlap)
		}
		if Covers(wide, narrow) && !covers || !Covers(wide, wide) || !Covers("**", narrow) {
			t.Fatal("Covers is wrong")
		}
	})
}

func TestNearest(t *testing.T) {
	known := []string{"orders", "max_bytes", "hq", "总部"}
	for word, want := range map[string]string{
		"ordres": "orders", "order": "orders", "Max-Bytes": "max_bytes", "HQ": "hq", "总布": "总部", "invoices": "", "x": "", "": "",
	} {
		if got := Nearest(word, known); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", word, got, want)
		}
	}
}

func checkParser[V comparable](t *testing.T, parse func(string) (V, error), good map[string]V, bad map[string]string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); got != want || err != nil {
			t.Errorf("%q = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range bad {
		if _, err := parse(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestQuantities(t *testing.T) {
	checkParser(t, ParseSize,
		map[string]int64{"0": 0, "512B": 512, "64KiB": 65536, "10 MB": 1e7, "10mb": 1e7, "1.5GiB": 3 << 29, "4M": 4 << 20, "1\u00a0kb": 1000},
		map[string]string{"10": "needs a unit", "-1MB": "negative", "1,5GB": "comma", "1Mbit": "unknown unit", "": "not a size", "9999PiB": "too large", "0.1B": "less than"})
	checkParser(t, ParseBandwidth,
		map[string]int64{"0": 0, "10Mbit": 1_250_000, "10 Mbit/s": 1_250_000, "10mbps": 1_250_000, "8Mb/s": 1e6, "64kbit": 8000, "2MB/s": 2e6, "2MBps": 2e6, "1MiB": 1 << 20},
		map[string]string{"10": "needs a unit", "10mb": "bits or bytes", "10MB": "bits or bytes", "10mb/s": "bits or bytes", "10M": "bits or bytes", "1bit": "less than", "1x": "unknown unit"})
	checkParser(t, ParseDuration,
		map[string]time.Duration{"0": 0, "500ms": 500 * time.Millisecond, "1h 30m": 90 * time.Minute, "2d": 48 * time.Hour, "1.5 Hours": 90 * time.Minute},
		map[string]string{"30": "needs a unit", "1h30": "needs a unit", "-1s": "negative", "1y": "unknown unit", "": "not a duration", "99999d": "too long"})
	checkParser(t, ParseRate,
		map[string]float64{"0": 0, "1000/s": 1000, "60 / min": 1, "1800/h": 0.5},
		map[string]string{"5": "needs a unit", "5s": "unknown unit", "5/x": "unknown unit", "fast": "not a rate"})
	if got := fmt.Sprint(FormatSize(0), " ", FormatSize(3<<19), " ", FormatBandwidth(1_250_000)); got != "0B 1.5MiB 10Mbit" {
		t.Error(got)
	}
}

func FuzzQuantities(f *testing.F) {
	for _, seed := range []string{"1.5 GiB", "10Mbit/s", "1h30m", "5/s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, _ := ParseSize(text)
		bandwidth, _ := ParseBandwidth(text)
		duration, _ := ParseDuration(text)
		rate, _ := ParseRate(text)
		if size < 0 || bandwidth < 0 || duration < 0 || !(rate >= 0) {
			t.Error(size, bandwidth, duration, rate)
		}
	})
}
