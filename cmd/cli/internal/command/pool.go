package command

import (
	"context"
	"errors"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/wire"
)

// A pool runs operations at one node in parallel, each on a connection of its own.
type pool struct {
	target wire.Target
	idle   chan *wire.Operator
}

// dialPool makes the first connection, so that a wrong address or login is reported once.
func (c *Connection) dialPool(ctx context.Context) (*pool, error) {
	target, err := c.target()
	if err != nil {
		return nil, err
	}
	first, err := wire.DialOperator(ctx, target)
	if err != nil {
		return nil, err
	}
	p := &pool{target: target, idle: make(chan *wire.Operator, admin.MaxParallel)}
	p.idle <- first
	return p, nil
}

// call is an admin.Caller.
func (p *pool) call(ctx context.Context, name string, args []byte) (result []byte, err error) {
	var operator *wire.Operator
	select {
	case operator = <-p.idle:
	default:
		operator, err = wire.DialOperator(ctx, p.target)
		if err != nil {
			return nil, err
		}
	}
	result, err = operator.Call(ctx, name, args)
	if !errors.Is(err, wire.ErrUnreachable) {
		select {
		case p.idle <- operator:
			return result, err
		default:
		}
	}
	operator.Close()
	return result, err
}

// close hangs up. No call may be running.
func (p *pool) close() {
	for range len(p.idle) {
		(<-p.idle).Close()
	}
}
