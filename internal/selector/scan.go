package selector

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

type tokenKind uint8

const (
	tokenEnd    tokenKind = iota
	tokenSymbol           // an operator, or a keyword in upper case
	tokenName
	tokenText
	tokenNumber
	tokenBad
)

type token struct {
	kind tokenKind
	text string // without quotes
	rest string // the expression from this token on
}

var keywords = []string{"AND", "OR", "NOT", "BETWEEN", "IN", "LIKE", "ESCAPE", "IS", "NULL", "TRUE", "FALSE"}

// The forms of tokens. Numbers and names are as in Java.
var (
	symbolForm     = regexp.MustCompile(`^(<>|<=|>=|[-+*/=<>(),])`)
	numberForm     = regexp.MustCompile(`^(?i)(0x[0-9a-f]+l?|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?[lfd]?)`)
	nameForm       = regexp.MustCompile(`^[\pL_$][\pL\pM\pN_$]*`)
	textForm       = regexp.MustCompile(`^'([^']|'')*'`)
	quotedNameForm = regexp.MustCompile(`^"([^"]|"")+"`)
)

// scan returns the first token of source, and what follows it.
func scan(source string) (token, string) {
	source = strings.TrimLeftFunc(source, unicode.IsSpace)
	if source == "" {
		return token{}, ""
	}
	if word := nameForm.FindString(source); word != "" {
		if upper := strings.ToUpper(word); slices.Contains(keywords, upper) {
			return token{tokenSymbol, upper, source}, source[len(word):]
		}
		return token{tokenName, word, source}, source[len(word):]
	}
	if number := numberForm.FindString(source); number != "" {
		return token{tokenNumber, number, source}, source[len(number):]
	}
	if symbol := symbolForm.FindString(source); symbol != "" {
		return token{tokenSymbol, symbol, source}, source[len(symbol):]
	}
	if quoted := textForm.FindString(source); quoted != "" {
		return token{tokenText, unquote(quoted), source}, source[len(quoted):]
	}
	if quoted := quotedNameForm.FindString(source); quoted != "" {
		return token{tokenName, unquote(quoted), source}, source[len(quoted):]
	}
	return token{tokenBad, "", source}, ""
}

func unquote(quoted string) string {
	quote := quoted[:1]
	return strings.ReplaceAll(quoted[1:len(quoted)-1], quote+quote, quote)
}

// parseNumber reads a token of numberForm, which may have a minus sign before it.
func parseNumber(literal string) (value, error) {
	literal = strings.ToLower(literal)
	if strings.Contains(literal, "x") || !strings.ContainsAny(literal, ".efd") {
		n, err := strconv.ParseInt(strings.TrimSuffix(literal, "l"), 0, 64)
		return whole(n), err
	}
	f, err := strconv.ParseFloat(strings.TrimRight(literal, "fd"), 64)
	return fractional(f), err
}
