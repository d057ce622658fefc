package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/plan"
)

const shop = "商店"

func networkIn(dir string, revoked ...string) *plan.Network {
	hq := plan.NewNode("hq")
	hq.Listen, hq.Advertise, hq.Client = "0.0.0.0:7400", "hq.example:7400", "192.0.2.1:7401"
	return plan.New(&plan.Network{
		File: filepath.Join(dir, "network.yaml"), Name: "acme", PKIDir: "pki", Revoked: revoked,
		Nodes: []*plan.Node{hq, plan.NewNode(shop)},
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func issued(t *testing.T, lifetime time.Duration) *plan.Network {
	n := networkIn(t.TempDir())
	must(Init(n, lifetime))
	return n
}

// handshake connects over loopback, and returns the client's name and what each side saw.
func handshake(t *testing.T, server, client *tls.Config) (name string, serverErr, clientErr error) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	dialled := tls.Client(must(net.Dial("tcp", listener.Addr().String())), client)
	defer dialled.Close()
	accepted := tls.Server(must(listener.Accept()), server)
	defer accepted.Close()
	done := make(chan error)
	go func() {
		_, err := accepted.Write([]byte{1})
		done <- err
	}()
	clientErr = dialled.HandshakeContext(t.Context())
	if clientErr == nil {
		_, clientErr = dialled.Read(make([]byte, 1))
	}
	serverErr = <-done
	return PeerName(accepted.ConnectionState()), serverErr, clientErr
}

func wantError(t *testing.T, err, sentinel error, words ...string) {
	t.Helper()
	if err == nil || sentinel != nil && !errors.Is(err, sentinel) {
		t.Fatalf("got %v, want %v", err, sentinel)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not say %q", err, word)
		}
	}
}

func TestMutualTLS(t *testing.T) {
	n := issued(t, 0)
	hq, branch, stranger := must(Load(n, "hq")), must(Load(n, shop)), must(Load(issued(t, 0), shop))
	if name, serverErr, clientErr := handshake(t, hq.ServerConfig(), branch.DialConfig("hq")); name != shop || serverErr != nil || clientErr != nil {
		t.Fatal(name, serverErr, clientErr)
	}

	_, _, clientErr := handshake(t, hq.ServerConfig(), branch.DialConfig("depot"))
	wantError(t, clientErr, ErrWrongNode, `"hq" answered`)

	_, serverErr, clientErr := handshake(t, hq.ServerConfig(), stranger.DialConfig("hq"))
	wantError(t, clientErr, ErrForeign, `"hq"`)
	wantError(t, serverErr, nil, "bad certificate")

	trusting := stranger.DialConfig("hq")
	trusting.VerifyConnection = nil
	_, serverErr, _ = handshake(t, hq.ServerConfig(), trusting)
	wantError(t, serverErr, ErrForeign, shop)

	trusting.GetClientCertificate = nil
	_, serverErr, _ = handshake(t, hq.ServerConfig(), trusting)
	wantError(t, serverErr, nil, "certificate")

	old := branch.DialConfig("hq")
	old.MinVersion, old.MaxVersion = tls.VersionTLS12, tls.VersionTLS12
	_, serverErr, _ = handshake(t, hq.ServerConfig(), old)
	wantError(t, serverErr, nil, "version")
}

func TestExpiryAndRenewalWithoutNewConfigs(t *testing.T) {
	n := issued(t, 0)
	expired := must(Renew(n, shop, -time.Minute))
	hq, branch := must(Load(n, "hq")), must(Load(n, shop))
	server, client := hq.ServerConfig(), branch.DialConfig("hq")
	_, serverErr, clientErr := handshake(t, server, client)
	wantError(t, serverErr, ErrExpired, shop, expired.Serial, "cert renew")
	wantError(t, clientErr, nil, "bad certificate")
	wantError(t, branch.Check(time.Now()), ErrExpired, expired.Serial)

	must(Renew(n, shop, 0))
	branch.Adopt(must(Load(n, shop)))
	_, serverErr, clientErr = handshake(t, server, client)
	if serverErr != nil || clientErr != nil {
		t.Fatal(serverErr, clientErr)
	}

	now := time.Now()
	wantError(t, branch.Check(now.Add(-2*backdate)), ErrNotYetValid, "clock")
	if early, late := branch.Warning(now), branch.Warning(now.Add(DefaultLifetime-WarnBefore/2)); early != "" || !strings.Contains(late, "expires on") {
		t.Errorf("warnings: %q, then %q", early, late)
	}
}

func TestReplaceNamesEveryCertificateOfTheOldKey(t *testing.T) {
	n := issued(t, 0)
	first := must(Load(n, shop))
	must(Renew(n, shop, 0))
	must(Renew(n, "hq", 0))
	second := must(Load(n, shop))
	if _, err := Renew(networkIn(filepath.Dir(n.File), Serial(second.Certificate())), shop, 0); !errors.Is(err, ErrRevoked) {
		t.Errorf("renewing a revoked certificate: %v", err)
	}

	_, revoke, err := Replace(n, shop, 0)
	if err != nil || len(revoke) != 2 {
		t.Fatal(revoke, err)
	}
	hq, third := must(Load(networkIn(filepath.Dir(n.File), revoke...), "hq")), must(Load(n, shop))
	for _, stolen := range []*Identity{first, second} {
		_, serverErr, _ := handshake(t, hq.ServerConfig(), stolen.DialConfig("hq"))
		wantError(t, serverErr, ErrRevoked, "cert replace")
	}
	if slices.Equal(third.Certificate().RawSubjectPublicKeyInfo, first.Certificate().RawSubjectPublicKeyInfo) {
		t.Error("the key was kept")
	}
	must(hq.Verify([]*x509.Certificate{third.Certificate()}, time.Now()))
}

func TestARememberedSignatureExcusesNothingElse(t *testing.T) {
	n := issued(t, 0)
	hq, cert, now := must(Load(n, "hq")), must(Load(n, shop)).Certificate(), time.Now()
	verify := func(by *Identity, cert *x509.Certificate, now time.Time) error {
		_, err := by.Verify([]*x509.Certificate{cert}, now)
		return err
	}
	if err := verify(hq, cert, now); err != nil {
		t.Fatal(err)
	}
	wantError(t, verify(hq, cert, cert.NotAfter.Add(time.Second)), ErrExpired)
	wantError(t, verify(must(Load(networkIn(filepath.Dir(n.File), Serial(cert)), "hq")), cert, now), ErrRevoked)
	wantError(t, verify(must(Load(issued(t, 0), "hq")), cert, now), ErrForeign)
	altered := slices.Clone(cert.Raw)
	altered[len(altered)-1] ^= 1 // in the signature
	for range 2 {
		wantError(t, verify(hq, must(x509.ParseCertificate(altered)), now), ErrForeign)
	}
}

func TestClientsVerifyANodeByHost(t *testing.T) {
	n := issued(t, 0)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(caCertPath(n.PKIDir))))
	for host, want := range map[string]bool{"localhost": true, "127.0.0.1": true, "::1": true, "hq.example": true, "192.0.2.1": true, "other.example": false} {
		if _, _, err := handshake(t, must(Load(n, "hq")).ListenerConfig(), &tls.Config{RootCAs: roots, ServerName: host}); (err == nil) != want {
			t.Errorf("%s: %v", host, err)
		}
	}
}

func TestTwoAuthoritiesDuringAChange(t *testing.T) {
	old, next := issued(t, 0), issued(t, 0)
	both := append(must(os.ReadFile(caCertPath(old.PKIDir))), must(os.ReadFile(caCertPath(next.PKIDir)))...)
	for _, n := range []*plan.Network{old, next} {
		if err := overwrite(caCertPath(n.PKIDir), both, publicMode); err != nil {
			t.Fatal(err)
		}
	}
	must(Renew(next, shop, 0))
	if _, serverErr, clientErr := handshake(t, must(Load(old, "hq")).ServerConfig(), must(Load(next, shop)).DialConfig("hq")); serverErr != nil || clientErr != nil {
		t.Fatal(serverErr, clientErr)
	}
}

func TestInitMakesOnlyWhatIsMissing(t *testing.T) {
	n := networkIn(t.TempDir())
	hq := n.Node("hq")
	remove := func(path string) {
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
	states := func() (all []State) {
		for _, e := range List(n, time.Now()) {
			all = append(all, e.State)
		}
		return all
	}
	_, err := Load(n, "hq")
	wantError(t, err, fs.ErrNotExist, "hq.crt", "cert init")
	if made := must(Init(n, time.Hour)); len(made) != 3 {
		t.Fatal(made)
	}
	for _, path := range []string{caKeyPath(n.PKIDir), keyPath(hq)} {
		if mode := must(os.Stat(path)).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v", path, mode)
		}
	}

	key := must(os.ReadFile(keyPath(hq)))
	remove(certPath(hq))
	if got := fmt.Sprint(states()); got != "[valid missing expiring]" {
		t.Error(got)
	}
	if made := must(Init(n, 0)); len(made) != 1 || !slices.Equal(key, must(os.ReadFile(keyPath(hq)))) {
		t.Errorf("made %v, or overwrote the key", made)
	}

	remove(caKeyPath(n.PKIDir))
	if made := must(Init(n, 0)); len(made) != 0 || must(Load(n, "hq")).Check(time.Now()) != nil {
		t.Errorf("without ca.key, made %v or cannot run", made)
	}
	remove(certPath(hq))
	_, err = Init(n, 0)
	wantError(t, err, nil, "ca.key")
	remove(caCertPath(n.PKIDir))
	_, err = Init(n, 0)
	wantError(t, err, nil, "a new CA would not trust")
}

func TestWrongFiles(t *testing.T) {
	n := issued(t, 0)
	hq, other := n.Node("hq"), n.Node(shop)
	copyFile := func(from, to string) {
		if err := overwrite(to, must(os.ReadFile(from)), secretMode); err != nil {
			t.Fatal(err)
		}
	}
	copyFile(keyPath(other), keyPath(hq))
	_, err := Load(n, "hq")
	wantError(t, err, nil, "does not match", "cert replace hq")
	copyFile(certPath(other), certPath(hq))
	_, err = Load(n, "hq")
	wantError(t, err, ErrWrongNode, shop)
	if e := List(n, time.Now())[1]; e.State != Invalid || e.Problem == "" {
		t.Errorf("listed as %+v", e)
	}
	copyFile(keyPath(other), caKeyPath(n.PKIDir))
	_, err = Renew(n, shop, 0)
	wantError(t, err, nil, "do not belong together")
}
