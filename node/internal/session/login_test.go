package session

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A doorman takes the password "right", and counts the hashes that logins ask of it.
type doorman struct {
	*logins
	hashes atomic.Int64
}

func (d *doorman) admits(t *testing.T, remote, user, password string) bool {
	return nil == d.check(t.Context(), d.digest(user, password), Login{User: user, Remote: remote}, func() error {
		d.hashes.Add(1)
		time.Sleep(time.Millisecond)
		if password != "right" {
			return errors.New("wrong")
		}
		return nil
	})
}

func TestARightPasswordIsHashedOnce(t *testing.T) {
	d := &doorman{logins: newLogins()}
	var wg sync.WaitGroup
	for range 200 {
		wg.Go(func() {
			if !d.admits(t, "127.0.0.1:1", "app", "right") {
				t.Error("refused")
			}
		})
	}
	wg.Wait()
	if d.hashes.Load() != 1 {
		t.Errorf("%d hashes", d.hashes.Load())
	}
}

func TestFailuresHoldBackOnlyThatUserAtThatAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &doorman{logins: newLogins()}
		d.admits(t, "127.0.0.1:1", "app", "right")
		var wg sync.WaitGroup
		for i := range 100 {
			wg.Go(func() { d.admits(t, fmt.Sprint("127.0.0.1:", i), "app", fmt.Sprint(i)) })
		}
		wg.Wait()
		if d.hashes.Load() != 1+int64(ofUserAtAddress.burst) {
			t.Errorf("%d hashes", d.hashes.Load())
		}
		if d.admits(t, "127.0.0.1:1", "app", "right") {
			t.Error("a remembered password answered a guess past the limit")
		}
		if !d.admits(t, "127.0.0.2:1", "app", "right") || !d.admits(t, "127.0.0.1:1", "other", "right") {
			t.Error("another address or user was held back")
		}
		time.Sleep(ofUserAtAddress.every)
		if !d.admits(t, "127.0.0.1:1", "app", "right") {
			t.Error("the failures were not forgiven")
		}
	})
}

func TestManyNamesCostBoundedWorkAndMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &doorman{logins: newLogins()}
		d.admits(t, "127.0.0.1:1", "app", "right")
		for i := range 2 * maxDebts {
			d.admits(t, "127.0.0.1:1", fmt.Sprint(i), "wrong")
		}
		// The address's own debt may be dropped to make room, a few times at most.
		if d.hashes.Load() > 20*int64(ofAddress.burst) || len(d.debts) > maxDebts {
			t.Errorf("%d hashes and %d debts", d.hashes.Load(), len(d.debts))
		}
		if !d.admits(t, "127.0.0.1:1", "app", "right") {
			t.Error("a user whose password is known was held back by others")
		}
	})
}

func TestOneIPv6NetworkIsOnePlace(t *testing.T) {
	if placeOf("[2001:db8::1]:1") != placeOf("[2001:db8::2]:2") || placeOf("[::ffff:127.0.0.1]:1") != "127.0.0.1" ||
		placeOf("[2001:db8::1]:1") == placeOf("[2001:db8:0:1::1]:1") {
		t.Error("addresses are grouped wrongly")
	}
}
