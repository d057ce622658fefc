package session

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/sitetest"
)

// newSite returns hq, on which the user till may put to orders, and root may do anything.
func newSite(t *testing.T) (s *Service, site *sitetest.Site, file string, records *[]admin.Record) {
	hash, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	if err != nil {
		t.Fatal(err)
	}
	file = fmt.Sprintf(`network: test
topology: tree
nodes:
  hq: {queues: {orders: , small: {max_messages: 1}}}
users:
  root: {password_hash: %q, admin: true}
  till: {password_hash: %[1]q, allow: [{put: orders}, {get: orders}]}
`, hash)
	site, records = sitetest.New(t, file, "hq"), new([]admin.Record)
	ops := admin.Mux{}
	admin.Reload.Handle(ops, func(context.Context, admin.None) (admin.None, error) { return admin.None{}, nil })
	s = NewService(Parts{
		Router: site.Router, Clusters: site.Clusters, Units: site.Units, Log: site.Log,
		Gate: admin.NewGate(ops, func(r admin.Record) { *records = append(*records, r) }),
	})
	t.Cleanup(s.Close)
	return s, site, file, records
}

func logIn(t *testing.T, s *Service, user string) *Session {
	session, err := s.Open(t.Context(), Login{User: user, Password: "secret", Remote: "127.0.0.1:9"})
	if err != nil {
		t.Fatal(err)
	}
	return session
}

func TestGrantsHoldForOpenSessionsAfterAReload(t *testing.T) {
	s, site, file, _ := newSite(t)
	till := logIn(t, s, "till")
	if _, err := till.PutWait(t.Context(), &Put{To: "orders"}); err != nil {
		t.Fatal(err)
	}
	if _, err := till.PutWait(t.Context(), &Put{To: "small"}); !errors.Is(err, fault.Denied) {
		t.Fatal(err)
	}
	consumer, err := till.Consume(Reading{Queue: "orders"})
	if err != nil {
		t.Fatal(err)
	}
	site.Router.Reload(sitetest.Load(t, strings.Replace(file, ", {get: orders}", "", 1)))
	s.Reload()
	if _, err := consumer.Next(t.Context()); !errors.Is(err, fault.Closed) {
		t.Fatal(err)
	}
	site.Expect("orders=1")
}

func TestATransactionStoresAllOrNothing(t *testing.T) {
	s, site, _, _ := newSite(t)
	commit := func(queues ...string) error {
		var transaction Transaction
		for _, q := range queues {
			transaction.Puts = append(transaction.Puts, Put{To: q})
		}
		outcome := make(chan error, 1)
		logIn(t, s, "root").Commit(t.Context(), Number{}, &transaction, func(err error) { outcome <- err })
		return <-outcome
	}
	if err := commit("orders", "small", "small"); err == nil {
		t.Fatal("two messages fit a queue for one")
	}
	site.Expect()
	if err := commit("orders", "small"); err != nil {
		t.Fatal(err)
	}
	site.Expect("orders=1", "small=1")
}

func TestChangingOperationsAreRecordedWithUserAddressAndOutcome(t *testing.T) {
	s, _, _, records := newSite(t)
	for user, want := range map[string]error{"root": nil, "till": fault.Denied} {
		*records = nil
		_, err := admin.Reload.Call(t.Context(), logIn(t, s, user).Admin, admin.None{})
		if !errors.Is(err, want) || len(*records) != 1 {
			t.Fatalf("%s: %v, %+v", user, err, *records)
		}
		if r := (*records)[0]; r.Who != (admin.Who{User: user, Address: "127.0.0.1:9"}) || r.Operation != "reload" || !errors.Is(r.Err, want) {
			t.Errorf("%+v", r)
		}
	}
}

// Every gateway reads large bodies this way.
func TestABodyThatCannotBeReadComesAgainUncounted(t *testing.T) {
	t.Parallel()
	s, _, _, _ := newSite(t)
	till := logIn(t, s, "till")
	if _, err := till.PutWait(t.Context(), &Put{To: "orders", Body: make([]byte, message.MaxInline+1)}); err != nil {
		t.Fatal(err)
	}
	consumer, err := till.Consume(Reading{Queue: "orders"})
	if err != nil {
		t.Fatal(err)
	}
	defer consumer.Close()
	for _, want := range []error{fault.LeaseLost, nil} {
		consumer.Grant(1)
		batch, err := consumer.Next(t.Context())
		if err != nil || batch.Deliveries[0].Attempts != 1 {
			t.Fatal(len(batch.Deliveries), err)
		}
		tag := batch.Deliveries[0].Tag
		consumer.Hold(tag)
		body, err := consumer.Open(tag)
		if err != nil {
			t.Fatal(err)
		}
		if want != nil {
			body.Close() // so that the read fails
		}
		if _, err := body.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Fatalf("Read = %v, want %v", err, want)
		}
		body.Close()
	}
}
