package memory

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

// A pacedClient sends step bytes each second until ctx ends.
type pacedClient struct {
	ctx  context.Context
	step int
}

func (c pacedClient) Read(p []byte) (int, error) {
	select {
	case <-time.After(time.Second):
		return c.step, nil
	case <-c.ctx.Done():
		return 0, io.EOF
	}
}

// hold starts a connection that holds size bytes and reads step a second. The context ends if it is evicted.
func hold(t *testing.T, b *Budget, size, step int) context.Context {
	ctx, evict := context.WithCancel(t.Context())
	a := b.Open(evict)
	if err := a.Reserve(ctx, size); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer a.Close()
		for ctx.Err() == nil {
			if _, err := a.Read(pacedClient{ctx, step}, nil); err != nil {
				return
			}
		}
	}()
	return ctx
}

func TestOnlyStalledHoldersGiveWayAndOnlyWhenNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(3 * mib)
		moving, silent := hold(t, b, mib, progressBytes), hold(t, b, mib, 0)
		time.Sleep(time.Minute)
		trickling := hold(t, b, mib, 1)
		time.Sleep(time.Minute)
		hold(t, b, FreeBytes, 0)
		if silent.Err() != nil {
			t.Fatal("a holder was ended while nobody waited")
		}
		hold(t, b, mib, progressBytes)
		if silent.Err() == nil || trickling.Err() != nil {
			t.Fatal("the holder that had stalled longest was not the one to be ended")
		}
		hold(t, b, mib, progressBytes)
		if trickling.Err() == nil {
			t.Fatal("a trickle kept its memory")
		}
		if err := b.Open(nil).Reserve(t.Context(), mib); !errors.Is(err, errNoMemory) || moving.Err() != nil {
			t.Fatalf("among holders that all move, a reservation gives %v", err)
		}
	})
}

func TestHoldersThatAllNeedMoreDoNotDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, outcomes := NewBudget(2*mib), make(chan error)
		for range 2 {
			ctx, evict := context.WithCancel(t.Context())
			a := b.Open(evict)
			if err := a.Reserve(ctx, mib); err != nil {
				t.Fatal(err)
			}
			go func() {
				time.Sleep(time.Second)
				err := a.Reserve(ctx, 10*mib) // more than the whole budget
				a.Close()
				outcomes <- err
			}()
		}
		if first, second := <-outcomes, <-outcomes; (first == nil) == (second == nil) || b.used != 0 {
			t.Fatalf("they got %v and %v, and left %d bytes in use", first, second, b.used)
		}
	})
}
