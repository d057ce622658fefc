// Package stagger tries several ways to one goal, best first, without waiting for a slow one to fail.
package stagger

import (
	"context"
	"strings"
	"time"
)

// First returns the result of the first try that succeeds, and the way that gave it. Each way is tried alone for
// headStart, or until a try fails, and then the next is tried beside it. A later success is passed to discard.
//
// First returns when every try has. If all have failed, its error wraps theirs. There must be at least one way.
func First[Way, Result any](ctx context.Context, ways []Way, headStart time.Duration,
	try func(context.Context, Way) (Result, error), discard func(Result),
) (result Result, way Way, err error) {
	type outcome struct {
		index  int
		result Result
		err    error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes, errs := make(chan outcome), make(failures, len(ways))
	begun, won := 0, false
	beginNext := func() {
		if i := begun; i < len(ways) && !won {
			begun++
			go func() {
				result, err := try(ctx, ways[i])
				outcomes <- outcome{i, result, err}
			}()
		}
	}
	beginNext()
	for ended := 0; ended < begun; {
		select {
		case <-time.After(headStart):
			beginNext()
		case o := <-outcomes:
			ended++
			switch {
			case o.err != nil:
				errs[o.index] = o.err
				beginNext()
			case won:
				discard(o.result)
			default:
				result, way, won = o.result, ways[o.index], true
				cancel()
			}
		}
	}
	if !won {
		return result, way, errs
	}
	return result, way, nil
}

// failures is the error of every try, in one line of text.
type failures []error

func (errs failures) Unwrap() []error { return errs }

func (errs failures) Error() string {
	texts := make([]string, len(errs))
	for i, err := range errs {
		texts[i] = err.Error()
	}
	return strings.Join(texts, "; and ")
}
