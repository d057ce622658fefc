package wire

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
)

// An Operator is a connection for administration. It runs one request at a time and does not reconnect.
// A request whose context ends closes the connection.
type Operator struct {
	mu   sync.Mutex // allows one request at a time on conn
	conn *Conn
	node string
}

// DialOperator connects to the first of t's addresses that answers.
func DialOperator(ctx context.Context, t Target) (*Operator, error) {
	conn, welcome, err := Dial(ctx, t, nil)
	if err != nil {
		return nil, err
	}
	return &Operator{conn: conn, node: welcome.Node}, nil
}

// Call is an admin.Caller.
func (o *Operator) Call(ctx context.Context, name string, args []byte) ([]byte, error) {
	var result bytes.Buffer
	if err := o.stream(ctx, &Admin{ID: 1, Name: name, Args: args}, &result); err != nil {
		return nil, err
	}
	return result.Bytes(), nil
}

// Backup writes an archive of the running node. The archive is whole only if it returns nil.
func (o *Operator) Backup(ctx context.Context, w io.Writer) error {
	return o.stream(ctx, &Backup{ID: 1}, w)
}

// Close hangs up.
func (o *Operator) Close() error {
	o.conn.Close()
	return nil
}

func (o *Operator) stream(ctx context.Context, request Frame, w io.Writer) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer context.AfterFunc(ctx, func() { o.conn.Fail(ctx.Err()) })()
	o.conn.Send(request)
	for {
		t, payload, err := o.conn.Read()
		switch {
		case ctx.Err() != nil:
			err = ctx.Err()
		case err != nil:
			err = fmt.Errorf("%w: the connection to %s was lost (%w); check that the node runs, and try again",
				ErrUnreachable, o.node, err)
		case t == TypeReply:
			var answer Answer
			answer, err = DecodeAnswer(payload)
			if err == nil {
				return answer.Err
			}
		case t == TypePart:
			_, payload, err = DecodeData(payload)
			if err == nil {
				_, err = w.Write(payload)
			}
		case t == TypeRefusal:
			err = DecodeRefusal(payload)
		default:
			err = Malformed(t)
		}
		if err != nil {
			o.conn.Fail(err)
			return err
		}
	}
}
