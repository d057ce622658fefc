package selector

import (
	"cmp"
	"math"
	"strconv"
	"strings"
)

type kind uint8

const (
	null    kind = iota // absent, or of a condition, unknown
	untyped             // text that may stand for any of the others
	text
	boolean
	integer
	float
)

// A value has the one field that its kind uses. A boolean is the integer 0 or 1.
type value struct {
	kind    kind
	text    string
	integer int64
	float   float64
}

func whole(n int64) value        { return value{kind: integer, integer: n} }
func fractional(f float64) value { return value{kind: float, float: f} }

func truth(b bool) value {
	if b {
		return value{kind: boolean, integer: 1}
	}
	return value{kind: boolean}
}

func textOrNull(s string) value {
	if s == "" {
		return value{}
	}
	return value{kind: text, text: s}
}

func (v value) isNumber() bool { return v.kind == integer || v.kind == float }

func (v value) number() float64 {
	if v.kind == integer {
		return float64(v.integer)
	}
	return v.float
}

// as reads an untyped value as the wanted kind, where either kind of number stands for both. Text that is no such
// thing stays text, and a typed value stays as it is.
func (v value) as(want kind) value {
	if v.kind != untyped {
		return v
	}
	switch want {
	case boolean:
		if isTrue := strings.EqualFold(v.text, "true"); isTrue || strings.EqualFold(v.text, "false") {
			return truth(isTrue)
		}
	case integer, float:
		if n, err := strconv.ParseInt(v.text, 10, 64); err == nil {
			return whole(n)
		}
		if f, err := strconv.ParseFloat(v.text, 64); err == nil {
			return fractional(f)
		}
	}
	return value{kind: text, text: v.text}
}

// compare is false for values of unlike kinds, whatever the operator. Only numbers have an order.
func compare(operator string, a, b value) value {
	if a.kind == null || b.kind == null {
		return value{}
	}
	equality := operator == "=" || operator == "<>"
	if equality {
		a, b = a.as(b.kind), b.as(a.kind)
	} else {
		a, b = a.as(float), b.as(float)
	}
	var order int
	switch {
	case a.kind == integer && b.kind == integer:
		order = cmp.Compare(a.integer, b.integer)
	case a.isNumber() && b.isNumber():
		if math.IsNaN(a.number()) || math.IsNaN(b.number()) {
			return truth(operator == "<>")
		}
		order = cmp.Compare(a.number(), b.number())
	case a.kind == b.kind && equality:
		return truth((a == b) == (operator == "="))
	default:
		return truth(false)
	}
	return truth(strings.IndexByte(operator, "<=>"[order+1]) >= 0)
}

// calculate is null unless both values are numbers, and for a division of whole numbers by zero.
func calculate(operator string, a, b value) value {
	a, b = a.as(float), b.as(float)
	switch {
	case !a.isNumber() || !b.isNumber():
		return value{}
	case a.kind == float || b.kind == float:
		return fractional(arithmetic(operator, a.number(), b.number()))
	case operator == "/" && b.integer == 0:
		return value{}
	}
	return whole(arithmetic(operator, a.integer, b.integer))
}

func arithmetic[T int64 | float64](operator string, a, b T) T {
	switch operator {
	case "+":
		return a + b
	case "-":
		return a - b
	case "*":
		return a * b
	}
	return a / b
}

// combine is AND if decisive is false, and OR if it is true.
func combine(decisive bool, a, b value) value {
	a, b = a.as(boolean), b.as(boolean)
	switch {
	case a == truth(decisive) || b == truth(decisive):
		return truth(decisive)
	case a.kind == boolean && b.kind == boolean:
		return truth(!decisive)
	}
	return value{}
}

func not(v value) value {
	v = v.as(boolean)
	if v.kind != boolean {
		return value{}
	}
	return truth(v.integer == 0)
}
