package session

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/password"
	"github.com/postroad-mq/postroad/node/internal/router"
)

const (
	// A wrong password is answered no sooner than this, which also hides what kind of hash was tried.
	refusalTime = 250 * time.Millisecond
	maxHashing  = 2    // passwords being hashed at once
	maxAttempts = 64   // passwords being hashed, or waiting for that
	maxDebts    = 8192 // addresses, and users at an address, whose failures are remembered
	maxVerified = 4096 // passwords that are known to be right
)

// An allowance is how many logins may fail at once, and how often one more may after that.
type allowance struct {
	burst int
	every time.Duration
}

// There is no allowance for a user over all addresses, since anyone could then lock that user out.
var (
	ofUserAtAddress = allowance{burst: 5, every: 5 * time.Second}
	ofAddress       = allowance{burst: 30, every: time.Second}
)

// A digest stands for texts that must not be kept, or that a caller could make long.
type digest [sha256.Size]byte

// logins checks passwords. A right one is hashed once, and recognised from then on.
type logins struct {
	secret  string
	hashing *semaphore.Weighted // of memory

	mu       sync.Mutex // guards the maps
	verified map[digest]struct{}
	attempts map[digest]*attempt
	debts    map[digest]time.Time // when the failures so far will all be forgiven
}

// An attempt is the check of one user and password, shared by all who present them meanwhile.
type attempt struct {
	done chan struct{}
	err  error
}

func newLogins() *logins {
	return &logins{
		secret: rand.Text(), hashing: semaphore.NewWeighted(password.MaxMemoryBytes),
		verified: map[digest]struct{}{}, attempts: map[digest]*attempt{}, debts: map[digest]time.Time{},
	}
}

// Open checks a login and starts a session.
func (s *Service) Open(ctx context.Context, login Login) (*Session, error) {
	v := s.router.View()
	if len(v.Users) == 0 {
		return s.open(identity{address: login.Remote}), nil
	}
	if login.User == "" {
		return nil, fault.New(fault.Login, "node %s needs a login", v.Self.Name).
			WithRemedy("connect with a user and password")
	}
	who, err := s.logIn(ctx, v, login)
	if err != nil {
		return nil, err
	}
	return s.open(who), nil
}

func (s *Service) logIn(ctx context.Context, v *router.View, login Login) (identity, error) {
	l := s.logins
	user := v.User(login.User)
	known := user != nil && v.MatchNode(user.Nodes, v.Self.Name)
	if !known {
		// An unknown name costs what some user's does, and always the same one's.
		pick := l.digest(login.User)
		user = v.Users[binary.LittleEndian.Uint32(pick[:])%uint32(len(v.Users))]
	}
	claim := l.digest(login.User, login.Password, user.PasswordHash)
	if !known {
		claim = l.digest(login.User, login.Password) // never verified, even if it was before a reload
	}
	err := l.check(ctx, claim, login, func() error {
		refuseAt := time.Now().Add(refusalTime)
		hash, err := password.Parse(user.PasswordHash)
		if err != nil {
			s.log.Error("a user cannot log in", "user", user.Name, "error", err)
		} else if l.matches(hash, login.Password) && known {
			return nil
		}
		name := "" // an unknown one may be a password typed in the wrong place
		if known {
			name = user.Name
		}
		s.log.Warn("a login failed", "user", name, "remote", login.Remote)
		time.Sleep(time.Until(refuseAt))
		return fault.New(fault.Login, "the user or password is wrong, or the login is not for node %s", v.Self.Name).
			WithRemedy("check them")
	})
	return identity{user: user.Name, passwordHash: user.PasswordHash, address: login.Remote}, err
}

func (l *logins) digest(texts ...string) (d digest) {
	mac := hmac.New(sha256.New, []byte(l.secret))
	for _, text := range texts {
		mac.Write(binenc.AppendBytes(nil, text))
	}
	mac.Sum(d[:0])
	return d
}

func (l *logins) matches(hash password.Hash, given string) bool {
	weight := max(hash.MemoryBytes(), password.MaxMemoryBytes/maxHashing)
	_ = l.hashing.Acquire(context.Background(), weight) // fails only when its context ends
	defer l.hashing.Release(weight)
	return hash.Matches(given)
}

// check returns the outcome of verify, which it runs only if it must and may.
func (l *logins) check(ctx context.Context, claim digest, login Login, verify func() error) error {
	place := placeOf(login.Remote)
	address, userAtAddress := l.digest(place), l.digest(place, login.User)
	a, first, err := l.begin(claim, address, userAtAddress, time.Now())
	if a == nil {
		return err
	}
	if first {
		a.err = verify()
		l.end(claim, address, userAtAddress, a.err == nil)
		close(a.done)
		return a.err
	}
	select {
	case <-a.done:
		return a.err
	case <-ctx.Done():
		return fault.New(fault.Closed, "the login was given up").WithRemedy("connect again")
	}
}

// begin answers at once, or returns an attempt. That counts as a failure until it has succeeded, so that guesses
// gain nothing from being made in parallel.
func (l *logins) begin(claim, address, userAtAddress digest, now time.Time) (a *attempt, first bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// This comes before the verified passwords, which would otherwise answer guesses without limit.
	if err := ofUserAtAddress.refusal(l.debts[userAtAddress], now); err != nil {
		return nil, false, err
	}
	if _, ok := l.verified[claim]; ok {
		return nil, false, nil
	}
	if a := l.attempts[claim]; a != nil {
		return a, false, nil
	}
	l.charge(userAtAddress, ofUserAtAddress, now)
	if err := ofAddress.refusal(l.debts[address], now); err != nil {
		return nil, false, err
	}
	if len(l.attempts) == maxAttempts {
		return nil, false, fault.New(fault.Full, "the node is checking %d passwords, which is its limit", maxAttempts).
			WithRemedy("try again")
	}
	l.charge(address, ofAddress, now)
	a = &attempt{done: make(chan struct{})}
	l.attempts[claim] = a
	return a, true, nil
}

func (l *logins) end(claim, address, userAtAddress digest, right bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.attempts, claim)
	if right {
		setWithin(maxVerified, l.verified, claim, struct{}{})
		setWithin(maxDebts, l.debts, address, l.debts[address].Add(-ofAddress.every))
		setWithin(maxDebts, l.debts, userAtAddress, l.debts[userAtAddress].Add(-ofUserAtAddress.every))
	}
}

func (l *logins) charge(who digest, a allowance, now time.Time) {
	from := l.debts[who]
	if from.Before(now) {
		from = now
	}
	setWithin(maxDebts, l.debts, who, from.Add(a.every))
}

func (a allowance) refusal(forgiven, now time.Time) error {
	spare := now.Add(time.Duration(a.burst-1) * a.every)
	if !forgiven.After(spare) {
		return nil
	}
	return fault.New(fault.Login, "too many logins from this address have failed").
		WithRemedy("check the user and password, and try again in %s", forgiven.Sub(spare).Truncate(time.Second)+time.Second)
}

// setWithin sets a key of m, and drops any other if m would have more than limit.
func setWithin[V any](limit int, m map[digest]V, key digest, value V) {
	m[key] = value
	for other := range m {
		if len(m) <= limit {
			return
		}
		if other != key {
			delete(m, other)
		}
	}
}

// placeOf returns an address without its port or, for IPv6, without the 64 bits that a host may choose.
func placeOf(remote string) string {
	addrPort, err := netip.ParseAddrPort(remote)
	if err != nil {
		return remote
	}
	addr := addrPort.Addr().Unmap()
	if addr.Is6() {
		return netip.PrefixFrom(addr, 64).Masked().String()
	}
	return addr.String()
}
