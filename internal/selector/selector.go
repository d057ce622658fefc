// Package selector chooses messages by an expression over their headers, in the syntax of JMS message selectors:
//
//	region = 'north' AND (amount > 100 OR JMSPriority >= 7)
//
// As in SQL, a condition on a header that is absent is neither true nor false, and only a true one selects. A header
// from a protocol without types counts as a number or a truth value where it is compared with one.
package selector

import (
	"strings"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

// Limits on an expression.
const (
	MaxBytes = 8 << 10
	maxDepth = 64 // of parentheses and signs
)

// An Expression is a parsed selector. It is safe for concurrent use. A nil one selects every message.
type Expression struct {
	root term
	text string
}

// Parse returns nil for a text that is blank.
func Parse(text string) (*Expression, error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	if len(text) > MaxBytes {
		return nil, fault.New(fault.Invalid, "the selector has %d bytes and the limit is %d", len(text), MaxBytes).
			WithRemedy("shorten it")
	}
	root, err := parse(text)
	if err != nil {
		return nil, err
	}
	return &Expression{root, text}, nil
}

// String returns the text that was parsed, or "" for nil.
func (e *Expression) String() string {
	if e == nil {
		return ""
	}
	return e.text
}

// Matches reports whether the expression is true of a message.
func (e *Expression) Matches(h *message.Header) bool {
	return e == nil || e.root.evaluate(h).as(boolean) == truth(true)
}

// Narrow returns s with the indexed fields filled in that the expression demands, so that a queue need not be read
// through. The result selects at least what s and the expression select together.
func (e *Expression) Narrow(s message.Selector) message.Selector {
	if e == nil {
		return s
	}
	for _, demand := range e.root.demands {
		var field *string
		switch demand.Name {
		case nameCorrelationID:
			field = &s.CorrelationID
		case nameGroupID:
			field = &s.Key
		case nameID:
			field = &s.ID
		case nameName:
			field = &s.Name
		}
		if field != nil && *field == "" {
			*field = demand.Value
		}
	}
	return s
}
