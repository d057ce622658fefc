package selector

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

// A term is a part of an expression.
type term struct {
	evaluate evaluator
	kind     kind            // of its value, as far as is known without a message: untyped for a name, float for any number
	name     string          // if it is only a name
	literal  *value          // if it is only a literal
	demands  []message.Field // names and the texts that they must equal for it to be true
}

func constant(v value) term {
	t := term{evaluate: func(*message.Header) value { return v }, kind: v.kind, literal: &v}
	if v.isNumber() {
		t.kind = float
	}
	return t
}

func condition(evaluate evaluator) term { return term{evaluate: evaluate, kind: boolean} }

// A parser descends from the loosest operator to the tightest. After its first error it sees only the end of input.
type parser struct {
	token token
	rest  string
	depth int
	err   error
}

func parse(source string) (term, error) {
	p := &parser{rest: source}
	p.advance()
	root := p.expect(boolean, p.or())
	if p.token.kind != tokenEnd {
		p.fail("AND, OR or the end")
	}
	return root, p.err
}

func (p *parser) advance() { p.token, p.rest = scan(p.rest) }

func (p *parser) fail(wanted string) {
	if p.err == nil {
		where := "its end"
		if p.token.kind != tokenEnd {
			where = "`" + strings.ToValidUTF8(p.token.rest[:min(len(p.token.rest), 30)], "") + "`"
		}
		p.err = fault.New(fault.Invalid, "the selector needs %s at %s", wanted, where).
			WithRemedy("write it as in SQL, such as region = 'north' AND amount > 100")
	}
	p.token, p.rest = token{}, ""
}

// take consumes the next token if it is one of the symbols, and returns it.
func (p *parser) take(symbols ...string) string {
	if p.token.kind != tokenSymbol || !slices.Contains(symbols, p.token.text) {
		return ""
	}
	defer p.advance()
	return p.token.text
}

func (p *parser) need(symbol string) {
	if p.take(symbol) == "" {
		p.fail(symbol)
	}
}

// expect refuses a term that has just been read if it can never be of the wanted kind.
func (p *parser) expect(want kind, t term) term {
	if t.kind != want && t.kind != untyped {
		p.fail(map[kind]string{boolean: "a condition", float: "a number", text: "a text"}[want] + " before what is")
	}
	return t
}

// nested has read go one level deeper.
func (p *parser) nested(read func() term) term {
	p.depth++
	defer func() { p.depth-- }()
	if p.depth > maxDepth {
		p.fail("less nesting")
	}
	return read()
}

func (p *parser) or() term {
	left := p.and()
	for p.take("OR") != "" {
		left = logical(true, p.expect(boolean, left), p.expect(boolean, p.and()))
	}
	return left
}

func (p *parser) and() term {
	left := p.not()
	for p.take("AND") != "" {
		a, b := p.expect(boolean, left), p.expect(boolean, p.not())
		left = logical(false, a, b)
		left.demands = append(a.demands, b.demands...)
	}
	return left
}

func logical(decisive bool, a, b term) term {
	return condition(func(h *message.Header) value {
		first := a.evaluate(h)
		if first == truth(decisive) {
			return first
		}
		return combine(decisive, first, b.evaluate(h))
	})
}

func (p *parser) not() term {
	if p.take("NOT") != "" {
		return negated(p.expect(boolean, p.nested(p.not)))
	}
	return p.predicate()
}

func negated(t term) term {
	return condition(func(h *message.Header) value { return not(t.evaluate(h)) })
}

func (p *parser) predicate() term {
	left := p.sum()
	if operator := p.take("=", "<>"); operator != "" {
		return equality(operator, left, p.sum())
	}
	if operator := p.take("<", "<=", ">", ">="); operator != "" {
		return comparison(operator, p.expect(float, left), p.expect(float, p.sum()))
	}
	is, negate := p.take("IS") != "", p.take("NOT") != ""
	var t term
	switch {
	case is:
		p.need("NULL")
		t = condition(func(h *message.Header) value { return truth(left.evaluate(h).kind == null) })
	case p.take("BETWEEN") != "":
		return p.between(p.expect(float, left), negate)
	case p.take("IN") != "":
		t = p.in(left)
	case p.take("LIKE") != "":
		t = p.like(p.expect(text, left))
	case negate:
		p.fail("BETWEEN, IN or LIKE")
		return left
	default:
		return left
	}
	if negate {
		return negated(t)
	}
	return t
}

func comparison(operator string, a, b term) term {
	return condition(func(h *message.Header) value { return compare(operator, a.evaluate(h), b.evaluate(h)) })
}

func equality(operator string, a, b term) term {
	if a.name == "" {
		a, b = b, a
	}
	if a.name == "" || b.kind != text {
		return comparison(operator, a, b)
	}
	if a.name == nameMessageID || a.name == nameCorrelationID {
		b = constant(value{kind: text, text: storedID(b.literal.text)})
	}
	t := comparison(operator, a, b)
	if operator == "=" {
		t.demands = []message.Field{{Name: a.name, Value: b.literal.text}}
	}
	return t
}

func (p *parser) between(left term, negate bool) term {
	low := p.expect(float, p.sum())
	p.need("AND")
	high := p.expect(float, p.sum())
	if negate {
		return logical(true, comparison("<", left, low), comparison(">", left, high))
	}
	return logical(false, comparison(">=", left, low), comparison("<=", left, high))
}

func (p *parser) in(left term) term {
	p.need("(")
	t := equality("=", left, p.signed())
	for p.take(",") != "" {
		t = logical(true, t, equality("=", left, p.signed()))
	}
	p.need(")")
	return t
}

func (p *parser) quotedText() string {
	if p.token.kind != tokenText {
		p.fail("a text in single quotes")
	}
	defer p.advance()
	return p.token.text
}

func (p *parser) like(left term) term {
	pattern, escape := p.quotedText(), ""
	if p.take("ESCAPE") != "" {
		escape = p.quotedText()
		if utf8.RuneCountInString(escape) != 1 {
			p.fail("one character after ESCAPE, before what is")
		}
	}
	var form strings.Builder
	escaped := false
	for _, r := range pattern {
		switch {
		case !escaped && string(r) == escape:
			escaped = true
			continue
		case !escaped && r == '%':
			form.WriteString(".*")
		case !escaped && r == '_':
			form.WriteString(".")
		default:
			form.WriteString(regexp.QuoteMeta(string(r)))
		}
		escaped = false
	}
	matcher, err := regexp.Compile("(?s)^" + form.String() + "$")
	if err != nil || escaped {
		p.fail("a whole pattern before what is")
	}
	return condition(func(h *message.Header) value {
		v := left.evaluate(h).as(text)
		if v.kind == null {
			return v
		}
		return truth(v.kind == text && matcher.MatchString(v.text))
	})
}

func (p *parser) sum() term     { return p.calculation(p.product, "+", "-") }
func (p *parser) product() term { return p.calculation(p.signed, "*", "/") }

func (p *parser) calculation(operand func() term, operators ...string) term {
	left := operand()
	for operator := p.take(operators...); operator != ""; operator = p.take(operators...) {
		left = calculated(operator, p.expect(float, left), p.expect(float, operand()))
	}
	return left
}

func calculated(operator string, a, b term) term {
	return term{kind: float, evaluate: func(h *message.Header) value { return calculate(operator, a.evaluate(h), b.evaluate(h)) }}
}

func (p *parser) signed() term {
	switch sign := p.take("+", "-"); {
	case p.token.kind == tokenNumber:
		n, err := parseNumber(sign + p.token.text)
		if err != nil {
			p.fail("a number that fits 64 bits")
		}
		p.advance()
		return constant(n)
	case sign != "":
		return calculated(sign, constant(whole(0)), p.expect(float, p.nested(p.signed)))
	}
	return p.operand()
}

func (p *parser) operand() term {
	if p.take("(") != "" {
		defer p.need(")")
		return p.nested(p.or)
	}
	if word := p.take("TRUE", "FALSE"); word != "" {
		return constant(truth(word == "TRUE"))
	}
	switch p.token.kind {
	case tokenText:
		return constant(value{kind: text, text: p.quotedText()})
	case tokenName:
		defer p.advance()
		return term{evaluate: lookUp(p.token.text), kind: untyped, name: p.token.text}
	}
	p.fail("a name, a number or a text in single quotes")
	return constant(value{})
}
