package amqp

import (
	"cmp"
	"errors"
	"strings"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
)

// Conditions that say more than a refusal's code does.
const (
	conditionNotAllowed     = "amqp:not-allowed"
	conditionNotImplemented = "amqp:not-implemented"
	conditionLocked         = "amqp:resource-locked"
	conditionRollback       = "amqp:transaction:rollback"
	conditionNoTransaction  = "amqp:transaction:unknown-id"
)

var conditions = map[fault.Code]string{
	fault.Invalid: "amqp:invalid-field", fault.NotFound: "amqp:not-found", fault.TooLarge: "amqp:link:message-size-exceeded",
	fault.Full: "amqp:resource-limit-exceeded", fault.Denied: "amqp:unauthorized-access", fault.Login: "amqp:unauthorized-access",
	fault.Conflict: "amqp:precondition-failed", fault.LeaseLost: "amqp:precondition-failed", fault.Closed: "amqp:connection:forced",
}

// A conditionError is a refusal with a condition of its own.
type conditionError struct {
	error
	condition string
}

func (e conditionError) Unwrap() error { return e.error }

func withCondition(condition string, err error) error { return conditionError{err, condition} }

// amqpError returns a refusal as the client is told it, or nil for nil. Its description starts with the code.
func amqpError(err error) *codec.Error {
	if err == nil {
		return nil
	}
	own, _ := errors.AsType[conditionError](err)
	code := fault.CodeOf(err)
	text := code.Error() + ": " + err.Error()
	const maxTextBytes = codec.MinFrameBytes - 128
	return &codec.Error{
		Condition:   cmp.Or(own.condition, conditions[code], "amqp:internal-error"),
		Description: strings.ToValidUTF8(text[:min(len(text), maxTextBytes)], "?"),
	}
}
