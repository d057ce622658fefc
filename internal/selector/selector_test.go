package selector

import (
	"errors"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

var order = message.Header{
	ID: "own", SenderID: "ID:1", CorrelationID: "0A", Key: "k", Type: "order", Priority: 7,
	Fields: []message.Field{
		{Name: "region", Value: "nor'th_路", Type: message.TypeText},
		{Name: "zip", Value: "42", Type: message.TypeText},
		{Name: "count", Value: "9007199254740993", Type: message.TypeInteger},
		{Name: "price", Value: "3", Type: message.TypeFloat},
		{Name: "paid", Value: "true", Type: message.TypeBool},
		{Name: "amount", Value: "150"}, {Name: "limit", Value: "20"}, {Name: "urgent", Value: "True"}, {Name: "a-b", Value: "c"},
	},
}

// Each condition is true, false or unknown. An unknown one selects neither as it is nor under NOT.
var conditions = map[string][]string{
	"true": {
		"region = 'nor''th_路'", "count = 9007199254740993", "count > 9007199254740992", "price / 2 = 1.5", "7 / 2 = 3",
		"paid", "paid = TRUE and urgent", "amount > 100", "amount = '150'", "amount > limit", "amount + 1 = 0x97",
		"-price < -2", "1 + 2 * 3 = 7", "(1 + 2) * 3 = 9L", "1.5e1 = 15f", "010 = 8", "-9223372036854775808 < 0",
		"price BETWEEN 3 AND 4", "price NOT BETWEEN 4 AND 5", "zip IN ('1', '42')", "zip NOT IN ('1')", "amount IN (150)",
		"region LIKE 'no%_'", `region LIKE '%\__' ESCAPE '\'`, "region NOT LIKE 'no.*'", "gone IS NULL", "zip IS NOT NULL",
		"gone = 1 OR paid", `"a-b" = 'c'`, "JMSPriority >= 7 AND JMSType = 'order' AND JMSDeliveryMode = 'PERSISTENT'",
		"JMSMessageID = 'ID:1'", "'ID:AMQP_BINARY:0A' = JMSCorrelationID", "postroad_id = 'own'", "1 <> 2", "2 <= 2",
	},
	"false": {
		"zip = 42", "zip <> 42", "zip > 1", "paid = 'true'", "count LIKE '9%'", "gone = 1 AND FALSE", "Region IS NOT NULL",
		"region LIKE 'nor'", "1 >= 2", "2 <> 2",
	},
	"unknown": {"gone = 1", "gone", "gone IN ('a')", "gone NOT LIKE 'a'", "gone + 1 > 0", "1 / 0 = 1", "gone = 1 AND paid", "zip"},
}

func TestConditions(t *testing.T) {
	for want, texts := range conditions {
		for _, text := range texts {
			plain, err := Parse(text)
			negated, errNegated := Parse("NOT (" + text + ")")
			if err := errors.Join(err, errNegated); err != nil {
				t.Errorf("%s: %v", text, err)
			} else if plain.Matches(&order) != (want == "true") || negated.Matches(&order) != (want == "false") {
				t.Errorf("%s is not %s", text, want)
			}
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"a = ": "at its end", "a == 1": "at `= 1`", "a != 1": "at `!= 1`", "a = 'b": "at `'b`", "1 + 2": "a condition",
		"a > 'b'": "a number", "a LIKE b": "single quotes", "a LIKE 'b' ESCAPE ''": "one character", "a IN ()": "a name",
		"a NOT NULL": "BETWEEN, IN or LIKE", "(a": "needs )", "a = 99999999999999999999": "64 bits", "a = NULL": "a name",
		strings.Repeat("(", 100): "nesting", strings.Repeat("a", MaxBytes+1): "the limit",
	} {
		if _, err := Parse(text); !errors.Is(err, fault.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s gives %v, want %s", text, err, want)
		}
	}
}

func TestNarrow(t *testing.T) {
	for text, want := range map[string]message.Selector{
		"a = 1 AND (JMSCorrelationID = 'c' AND 'k' = JMSXGroupID)": {CorrelationID: "c", Key: "k"},
		"JMSCorrelationID = 'c' OR a = 1":                          {},
		"NOT JMSCorrelationID = 'c'":                               {},
		"JMSXGroupID IN ('k', 'l')":                                {},
		" ":                                                        {},
	} {
		if e, err := Parse(text); err != nil || e.Narrow(message.Selector{}) != want {
			t.Errorf("%s gives %+v, %v", text, e.Narrow(message.Selector{}), err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, texts := range conditions {
		for _, text := range texts {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		e, err := Parse(text)
		if err != nil {
			if !errors.Is(err, fault.Invalid) {
				t.Fatalf("a refusal without a code: %v", err)
			}
			return
		}
		if e.Matches(&order) && !e.Narrow(message.Selector{}).Matches(&order) {
			t.Fatal("the index would hide a message that is selected")
		}
	})
}
