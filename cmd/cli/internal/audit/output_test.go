package audit

import (
	"encoding/csv"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/test/rig"
)

func printed(t *testing.T, tty terminal.Terminal, asCSV bool, pages ...[]admin.AuditRecord) string {
	t.Helper()
	var text strings.Builder
	tty.Stdout = &text
	out := newOutput(&tty, asCSV)
	for _, page := range pages {
		rig.Must(t, out.write(page))
	}
	rig.Must(t, out.close())
	return text.String()
}

func TestNoCellOfTheCSVIsAFormula(t *testing.T) {
	for text, want := range map[string]string{
		"sales-1.csv": "sales-1.csv", "销售, \"é\".csv": "销售, \"é\".csv", "a@b;c": "a@b;c",
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "＝1": "'＝1", "  =1": "'  =1", `"=1`: `'"=1`,
		"a;=1": "a;'=1", `a";"=1`: `a";'"=1`, "\t=1": `\t=1`, "a\r\n=1": `a\r\n=1`, "\xc4\xe3": `\xc4\xe3`,
	} {
		r := admin.AuditRecord{ID: text, Name: text, Topic: text, User: text, Outcome: text, Detail: text}
		if exact := message.Exact(text); exact != "" {
			r.Name, r.NameBase64, r.Detail, r.DetailBase64 = "spoilt", exact, "spoilt", exact
		}
		table, err := csv.NewReader(strings.NewReader(printed(t, terminal.Terminal{}, true, nil, []admin.AuditRecord{r}))).ReadAll()
		if err != nil || len(table) != 2 {
			t.Fatalf("%q gave %q: %v", text, table, err)
		}
		for _, column := range []string{"id", "name", "topic", "user", "outcome", "detail"} {
			if got := table[1][slices.Index(table[0], column)]; got != want {
				t.Errorf("%q as the %s is %q, want %q", text, column, got, want)
			}
		}
	}
}

func TestPagesMakeOneJSONArray(t *testing.T) {
	tty, page := terminal.Terminal{JSON: true}, []admin.AuditRecord{{Node: "hq"}}
	if got := printed(t, tty, false, nil); got != "[]\n" {
		t.Errorf("no records are %q", got)
	}
	one := strings.Trim(printed(t, tty, false, page), "[]\n")
	if got := printed(t, tty, false, nil, page, nil, page); got != "["+one+","+one+"]\n" {
		t.Errorf("two pages are %q", got)
	}
}
